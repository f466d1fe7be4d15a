/*
 * The record that describes an entry on disk. LMDB has no checksums, so each record is stored with
 * a digest. The digest also covers the address, so a record under the wrong key counts as damaged.
 */
#pragma once

#include "daemon/store/format/usage.h"
#include "store.pb-c.h"

/* OK, MISS or DAMAGED. */
Status record_get(Transaction *transaction, const Address *address, Pb__Record **record);

/* The same, in a transaction of its own. */
Status record_read(Database *database, const Address *address, Pb__Record **record);
/* Whether it has every field that its readers rely on. */
bool record_is_valid(const Pb__Record *record);

/* Moves `*address` to the namespace's first record at or after it. OK or MISS. */
Status record_seek(Transaction *transaction, Address *address);

/* Each lists the previous record's streams as garbage, and updates the usage tables. */
Status record_put(Transaction *transaction, const Address *address, Pb__Record *record);
Status record_delete(Transaction *transaction, const Address *address);

/* Evicts the attachments' bytes, and keeps their names. OK or MISS. */
Status record_drop_attachments(Transaction *transaction, const Address *address);

/* Estimates of the disk space for an entry's rows, and for a stream of `size` bytes. */
#define ENTRY_FOOTPRINT 448
uint64_t stream_footprint(uint64_t size, size_t page_size);

/* The usage row for a record that has just been written. */
UsageRow record_usage(const Pb__Record *record, size_t page_size);
/* Whether the row has the record's serial and sizes. */
bool record_matches_usage(const Pb__Record *record, const UsageRow *row, size_t page_size);
