/*
 * Loads a series of entries into memory, several at a time, for prefetching and for batches of
 * lookups. It takes no lease, waits for no compile and counts no hit.
 *
 * Each key is looked up in the catalog and read from disk. If this host has no entry, the fleet is
 * asked, and the key is looked up again once an entry has come. A key that fails is reported
 * without an entry, and the others go on.
 */
#pragma once

#include "daemon/service/service_state.h"

typedef struct BatchLoader BatchLoader;

/* The load of one key. */
typedef struct LoadItem {
    /* Set by next(). */
    size_t index;
    Address address;
    bool stays_local; /* do not ask the fleet */

    /* Why no entry came, if none did. */
    const char *fleet_answer;
    bool ruled_out; /* there is one, but the token does not allow it */
    bool declined;  /* wants() said no, reading it failed, or the daemon is stopping */

    BatchLoader *loader;
    Waiter waiter;
    FleetWaiter fleet_waiter;
} LoadItem;

typedef struct BatchLoaderOps {
    size_t concurrency; /* the most loads at a time */
    /* Fills in the index and the digest. Returns false if there is nothing to start for now. */
    bool (*next)(BatchLoader *loader, LoadItem *item);
    /* Whether to read an entry that was found. If this is NULL, all are read. */
    bool (*wants)(BatchLoader *loader, const Entry *entry);
    /* Called once for each item: with the entry and its required parts, or with NULL. */
    void (*loaded)(BatchLoader *loader, const LoadItem *item, Entry *entry);
    /* No load is running, and next() has none to start. May free the loader. */
    void (*idle)(BatchLoader *loader);
} BatchLoaderOps;

struct BatchLoader {
    const BatchLoaderOps *ops;
    Service *service;
    NamespaceState *space_state;
    const char *token;
    size_t running;
    bool advancing;
};

/* Starts as many loads as it may. Call it again whenever next() may have more. */
void batch_loader_advance(BatchLoader *loader);
