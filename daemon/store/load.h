/*
 * Reads an entry's parts from disk, on a task thread.
 *
 * 1. Read the record, and check that it still belongs to the entry.
 * 2. Read and decompress each frame, and check each part against its digest.
 * 3. If a chunk is missing or wrong, read the record again. Each read is its own transaction, so
 *    the entry may have been evicted meanwhile. That is a MISS, and only an unchanged record means
 *    DAMAGED.
 */
#pragma once

#include "daemon/store/entry.h"
#include "daemon/store/lmdb/database.h"
#include "store.pb-c.h"

/* A batch of attachments ends once it is this large. */
#define READ_BATCH_SIZE (64 * MIB)

/* How long a load waits for memory under the cgroup's limit, before the worker compiles instead. */
#define LOAD_WAIT_MS 30000

Status entry_load_required(Database *database, const Entry *entry, Payload **payload);
/* The same, without a memfd however large it is. Workers then get it as bytes. */
Status entry_load_required_on_heap(Database *database, const Entry *entry, Payload **payload);

/*
 * Answers a Read, from `attached` if the attachments are still in memory, else from the disk. Gives
 * a reply for message_free(). MISS if the one that was named is not there.
 */
Status entry_load_attachments(Database *database, const Entry *entry, const Attached *attached,
                              const Pb__Read *read, Pb__Attachments **reply, Payload **payload);

/* Checks the record and every part, without keeping the bytes. Gives the record if it is valid. */
Status entry_verify(Database *database, const Address *address, Pb__Record **record);
