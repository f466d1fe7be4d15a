/*
 * LMDB behind a small interface: the store, its tables, and transactions on them.
 *
 * One thread writes and any thread reads. LMDB's lock file is not used, so the database counts its
 * readers itself, and a write waits until no reader needs the pages that it may reuse.
 *
 * To resize the map, to compact, or to recover from a failed write, the writer opens a new LMDB
 * environment. It closes the old one once that has no readers. Damage is handled in crash.h.
 */
#pragma once

#include "base/cleanup.h"
#include "daemon/store/lmdb/folder.h"

/* docs/store.md gives each table's keys and values. */
typedef enum Table {
    TABLE_META,
    TABLE_ENTRIES,
    TABLE_CHUNKS,
    TABLE_GARBAGE,
    TABLE_USAGE,
    TABLE_EVICTION_INDEX,
    TABLE_TOTALS,
    TABLE_COUNT,
} Table;

typedef struct Slice {
    const void *data;
    size_t size;
} Slice;

#define SLICE_OF(object) ((Slice){&(object), sizeof(object)})

typedef struct Database Database;

/*
 * Creates the store if there is none, and sets a damaged one aside. If the disk is full, read-only
 * or failing, the store opens read-only, or else reads as empty. Each write then tries to reopen
 * it.
 */
Status database_open(const char *folder, uint64_t max_size, Database **database);
void database_close(Database *database);
DEFINE_CLEANUP(Database *, database_close)

#define STORE_PAGE_SIZE_MIN (4 * KIB)

/*
 * LMDB gives a new store the kernel's page size, up to 32 KiB, and the store keeps that size on any
 * host. Any thread may ask.
 */
size_t database_page_size(const Database *database);

/* The size that the process's address-space limit allows the store to grow to. */
uint64_t database_map_limit(const Database *database);

Status database_measure(Database *database, DiskUse *disk, uint64_t *live_bytes);

/* These three are for the writer thread, between transactions. */
void database_set_max_size(Database *database, uint64_t max_size);
/* Enlarges the map by 1/32, after MAP_FULL. */
void database_grow_map(Database *database, bool past_max_size);
/* Replaces the file with a copy that has no free pages. Readers go on meanwhile. */
Status database_compact(Database *database);

/* Slices that a transaction gives are valid until it ends or writes. */
typedef struct Transaction {
    Database *database; /* NULL once it has ended */
    const struct Environment *environment;
    struct MDB_txn *handle; /* NULL in a store that could not be opened, which reads as empty */
    bool writes;
    unsigned epoch;
    int error; /* the first LMDB call that failed returned this */
} Transaction;

/* Keep a read short: the writer's second transaction from now waits for it to end. */
Status transaction_read(Transaction *transaction, Database *database);
/* For the writer thread alone, which must not have a read transaction open. */
Status transaction_write(Transaction *transaction, Database *database);
/* Returns once it is on disk. */
Status transaction_commit(Transaction *transaction);
/* Aborts the transaction, unless it has ended already. */
void transaction_end(Transaction *transaction);

static inline void transaction_end_cleanup(Transaction *transaction) {
    transaction_end(transaction);
}

size_t transaction_page_size(const Transaction *transaction);
#define PAGE_HEADER_SIZE 16
/* The size of a value that fills exactly one page. */
size_t transaction_chunk_size(const Transaction *transaction);

/* Each gives OK, or MISS. */
Status table_get(Transaction *transaction, Table table, Slice key, Slice *value);
Status table_delete(Transaction *transaction, Table table, Slice key);
/* Finds the first key that is not below `*key`. */
Status table_seek(Transaction *transaction, Table table, Slice *key, Slice *value);

/* No valid key of ours is longer. LMDB's own limit is 511 bytes. */
#define TABLE_KEY_MAX 128

/* A copy of a key, so that a scan can span transactions. Zeroed, it is before the first key. */
typedef struct Position {
    uint8_t bytes[TABLE_KEY_MAX + 1];
    size_t size;
} Position;

static inline Slice position_key(const Position *position) {
    return (Slice){position->bytes, position->size};
}

/* Moves to the following key. */
Status table_next(Transaction *transaction, Table table, Position *position, Slice *value);

/* For a key that table_seek() has just found: if it is not there, the tree is broken. */
Status table_delete_found(Transaction *transaction, Table table, Slice key);

Status table_put(Transaction *transaction, Table table, Slice key, Slice value);

/* For values that are a row of big-endian numbers. Numbers that are not there read as zero. */
Status table_get_numbers(Transaction *transaction, Table table, Slice key, uint64_t *numbers,
                         size_t count);
Status table_put_numbers(Transaction *transaction, Table table, Slice key, const uint64_t *numbers,
                         size_t count);
