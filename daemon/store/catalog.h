/*
 * Which entries exist, as the loop sees them: the records on disk, overlaid by what is in memory.
 * Inserting and removing take effect at once, and reach the disk later, in the same order. So the
 * loop can look, decide and act without anything changing in between.
 */
#pragma once

#include "daemon/config/settings.h"
#include "daemon/runtime/task.h"
#include "daemon/store/hit_buffer.h"
#include "daemon/store/memory_lru.h"
#include "proto/counters.h"

typedef void CatalogObserver(void *context, const Address *address, Counter event);

typedef struct Catalog {
    uv_loop_t *loop;
    Database *database;
    Writer *writer;
    Entry *entries; /* those in memory, by address */
    Entry *unsaved; /* those of them that the disk does not agree with */
    MemoryLru memory;
    HitBuffer hits;
    size_t retries; /* unsaved entries whose write is to be tried again */
    uint64_t retry_after;
    uv_timer_t flush_timer, sweep_timer;
    CatalogObserver *observe;
    void (*on_saved)(void *observer, const Address *address); /* a write has ended; may be NULL */
    void *observer;
} Catalog;

Status catalog_open(Catalog *catalog, uv_loop_t *loop, const Settings *settings,
                    CatalogObserver *observe, void *observer);

void catalog_configure(Catalog *catalog, const Settings *settings);

/* Runs the loop until everything is on disk. All else on the loop must have been stopped. */
void catalog_drain(Catalog *catalog);
/* After that. */
void catalog_close(Catalog *catalog);

/* OK with a reference, or MISS. Reads at most one small record. */
Status catalog_find(Catalog *catalog, const Address *address, Entry **entry);

/*
 * Brings in the required parts of an entry that was just found, once for all who ask meanwhile.
 * `waiter` hears, perhaps at once: OK, MISS if the entry has gone or was damaged, or an error.
 */
void catalog_load(Catalog *catalog, Entry *entry, Lane *lane, Waiter *waiter);

void catalog_note_hit(Catalog *catalog, const Entry *entry);

/* To be called when reading the entry with this id gave DAMAGED. Drops it, if it still stands. */
void catalog_note_damage(Catalog *catalog, const Address *address, ProtobufCBinaryData id);

/* Each replaces whatever is at the address. `catalog_remove` gives a tombstone, to sync on. */
void catalog_insert(Catalog *catalog, Entry *entry);
Entry *catalog_remove(Catalog *catalog, const Address *address);

/* `waiter` hears, perhaps at once, when an entry just found or inserted is on disk, or why not. */
void catalog_sync(Catalog *catalog, Entry *entry, Waiter *waiter);

/* Stops waiting. Unless its write has begun or another waits for it, the entry stays in memory. */
void catalog_cancel_sync(Catalog *catalog, Entry *entry, Waiter *waiter);

/* The same, for an entry that nobody was going to wait for. */
void catalog_cancel_write(Catalog *catalog, Entry *entry);

/* The entry or tombstone that memory holds for the address, borrowed; or NULL. */
Entry *catalog_overlay(const Catalog *catalog, const Address *address);
