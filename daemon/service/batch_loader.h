/*
 * Brings a run of entries into memory, from the disk or the fleet, several at a time. It takes no
 * lease, waits for no compile and counts no hit.
 */
#pragma once

#include "daemon/service/service_state.h"

typedef struct BatchLoader BatchLoader;

/* One key's way in. */
typedef struct LoadItem {
    /* From next(). */
    size_t index;
    Address address;
    bool stays_local;

    /* Why no entry came, if none did. */
    const char *fleet_answer;
    bool ruled_out; /* by the token */
    bool declined;  /* by wants(), or by an error in reading it */

    BatchLoader *loader;
    Waiter waiter;
    FleetWaiter fleet_waiter;
} LoadItem;

typedef struct BatchLoaderOps {
    size_t concurrency; /* hauls at a time */
    /* Fills in the number and the digest. False if there is no more to bring for now. */
    bool (*next)(BatchLoader *loader, LoadItem *item);
    /* Whether to read an entry that is there. NULL wants all. */
    bool (*wants)(BatchLoader *loader, const Entry *entry);
    /* With the entry and its required parts, or NULL. */
    void (*loaded)(BatchLoader *loader, const LoadItem *item, Entry *entry);
    /* Nothing is on its way, and next() has no more. May free the convoy. */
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

/* Starts it, or has it go on now that next() may have more. */
void batch_loader_advance(BatchLoader *loader);
