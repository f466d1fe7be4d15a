/*
 * An entry's record. LMDB has no checksums, so a record carries a digest, which also covers its
 * address: one that turns up under another key is damaged too.
 */
#pragma once

#include "daemon/store/format/usage.h"
#include "store.pb-c.h"

/* OK, MISS or DAMAGED. */
Status record_get(Transaction *transaction, const Address *address, Pb__Record **record);

/* Whether it has all that its readers rely on. */
bool record_is_valid(const Pb__Record *record);

/* Moves `*address` to the namespace's first record at or after it. OK or MISS. */
Status record_seek(Transaction *transaction, Address *address);

/* Each leaves the streams of the record that was there as garbage, and keeps the ledger. */
Status record_put(Transaction *transaction, const Address *address, Pb__Record *record);
Status record_delete(Transaction *transaction, const Address *address);

/* Gives up the attachments' bytes, and keeps their names. OK or MISS. */
Status record_drop_attachments(Transaction *transaction, const Address *address);

/* About the disk that an entry takes for its rows, and that a stream of `size` bytes does. */
#define ENTRY_FOOTPRINT 448
uint64_t stream_footprint(uint64_t size);

/* What the ledger should say of a record that has just been written. */
UsageRow record_usage(const Pb__Record *record);
