/*
 * The loop's view of which entries exist: the records on disk, overlaid by the entries in memory.
 *
 * An insert or a removal takes effect in the overlay at once, so the loop can look up, decide and
 * act with nothing changing in between. The writer then applies the changes to the disk in the same
 * order. A removal is a tombstone, which hides the record until the writer has deleted it.
 *
 * The loop never reads LMDB, since any page of its map may have to come from a slow disk. A thread
 * reads the record, and the read is repeated if the entry has changed meanwhile.
 *
 * If a write fails, the entry stays in memory only, and is retried once the disk works again. If
 * memory pressure drops such an entry, the older record that it replaced is deleted, so that it
 * cannot be served again. A record or part that fails its digest is removed, and reads as a miss.
 */
#pragma once

#include "daemon/config/settings.h"
#include "daemon/runtime/heap_trim.h"
#include "daemon/store/hit_buffer.h"
#include "daemon/store/memory_budget.h"
#include "daemon/store/memory_lru.h"
#include "proto/counters.h"

typedef void CatalogObserver(void *context, const Address *address, Counter event);

typedef struct Catalog {
    uv_loop_t *loop;
    Database *database;
    Writer *writer;
    Entry *entries;           /* the overlay, as a hash table by address */
    Entry *unsaved;           /* the overlay's entries that are not ON_DISK */
    struct RecordRead *reads; /* of records that the overlay lacks, by address */
    MemoryLru memory;
    MemoryBudget budget;
    HeapTrim heap_trim;
    uint64_t budget_due; /* when budget_timer fires */
    uint64_t used_at;    /* when an entry was last inserted or loaded */
    HitBuffer hits;
    size_t retries; /* unsaved entries whose write is to be tried again */
    uint64_t retry_after;
    Status last_write; /* its result, so that a run of failures is one warning */
    uv_timer_t flush_timer, sweep_timer, budget_timer;
    CatalogObserver *observe;
    void (*on_saved)(void *observer, const Address *address); /* a write has ended; may be NULL */
    void *observer;
} Catalog;

Status catalog_open(Catalog *catalog, uv_loop_t *loop, const Settings *settings,
                    CatalogObserver *observe, void *observer);

void catalog_configure(Catalog *catalog, const Settings *settings);

/* Runs the loop until everything is on disk. Stop everything else on the loop first. */
void catalog_drain(Catalog *catalog);
/* Call this after catalog_drain(). */
void catalog_close(Catalog *catalog);

/* Says that a worker is under the daemon's memory limit, which the budget is slow to notice. */
void catalog_share_cgroup(Catalog *catalog);

/*
 * Calls `waiter`, perhaps before returning, with OK and the entry, with MISS, or with an error. The
 * answer is current during that call, and a catalog_find() of the same address within it is
 * answered at once.
 */
void catalog_find(Catalog *catalog, const Address *address, Waiter *waiter);

/*
 * Loads the required parts of an entry that catalog_find() has just given. Concurrent callers share
 * one read. `waiter` is called, perhaps before this returns, with OK, with MISS if the entry has
 * gone or was damaged, or with an error. `for_outsider` says that the worker is not in the cgroup
 * that the daemon shares, and so gets only memory that is free there.
 */
void catalog_load(Catalog *catalog, Entry *entry, Lane *lane, bool for_outsider, Waiter *waiter);

/*
 * Call this when reading the entry with this id gave DAMAGED. Removes it, unless it was replaced,
 * and then calls `waiter` with MISS.
 */
void catalog_note_damage(Catalog *catalog, const Address *address,
                         const uint8_t id[ONCECACHE_ID_SIZE], Waiter *waiter);

/* Each replaces whatever is at the address. The tombstone is borrowed, for catalog_sync(). */
void catalog_insert(Catalog *catalog, Entry *entry);
Entry *catalog_remove(Catalog *catalog, const Address *address);

/*
 * Calls `waiter`, perhaps before returning, when an entry that was just found or inserted is on
 * disk, or when its write has failed.
 */
void catalog_sync(Catalog *catalog, Entry *entry, Waiter *waiter);

/* Removes `waiter`, which is then not called. The write goes on. */
void catalog_cancel_sync(Entry *entry, Waiter *waiter);

/* Queues every write that failed or was cancelled, and is worth another try. */
void catalog_retry_writes(Catalog *catalog);

/* Cancels the entry's write, unless that has started or has a waiter. The entry stays in memory. */
void catalog_cancel_write(Catalog *catalog, Entry *entry);

/* The overlay's entry or tombstone for the address, borrowed; or NULL. */
Entry *catalog_overlay(const Catalog *catalog, const Address *address);
