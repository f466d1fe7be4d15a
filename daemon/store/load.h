/*
 * Reads an entry's parts back, checked against their digests. Runs in the thread pool. An entry
 * that is removed or evicted meanwhile is a MISS, and never DAMAGED.
 */
#pragma once

#include "daemon/store/entry.h"
#include "daemon/store/lmdb/database.h"
#include "store.pb-c.h"

/* A batch of attachments ends once it is this large. */
#define READ_BATCH_SIZE (64 * MIB)

Status entry_load_required(Database *database, const Entry *entry, Payload **payload);

/*
 * Answers a Read, from `attached` if the attachments are still in memory, else from the disk. Gives
 * a reply for message_free(). MISS if the one that was named is not there.
 */
Status entry_load_attachments(Database *database, const Entry *entry, const Attached *attached,
                              const Pb__Read *read, Pb__Attachments **reply, Payload **payload);

/* Checks the record and every part, and keeps nothing. Gives the record if that much is whole. */
Status entry_verify(Database *database, const Address *address, Pb__Record **record);
