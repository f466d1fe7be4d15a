/*
 * How much the store may hold, and the evicting that keeps it there. For the writer thread, between
 * transactions: each step here is a small transaction of its own.
 */
#pragma once

#include "daemon/config/settings.h"
#include "daemon/store/format/usage.h"
#include "proto/counters.h"

/* What a change to one entry dirties beyond its data: a few pages in each table. */
#define ENTRY_WRITE_SIZE (32 * KIB)

/* News for the loop, which may hold a copy. */
typedef struct Eviction {
    Address address;
    Counter event;
    struct Eviction *next;
} Eviction;

typedef struct Evictor {
    Database *database;
    Settings settings;
    uint64_t busy_serial;    /* being written, so not garbage yet; or 0 */
    uint64_t protected_from; /* entries from this serial on are the latest, and stay */
    Eviction *evictions;     /* committed, and not yet told */

    bool draining; /* on its way down from the high mark to the low one */
    bool sweeping; /* looking for entries past store.max_age, from `sweep` on */
    Position sweep;
    bool may_shrink; /* the file has not been compared with a new store.max_size yet */
} Evictor;

void eviction_configure(Evictor *evictor, const Settings *settings);

/* What store.min_free comes to on this disk. */
uint64_t eviction_min_free(const Settings *settings, const DiskUse *disk);

/* The most that one transaction should write. */
uint64_t eviction_batch_size(const Evictor *evictor);

/*
 * Fails if an entry would not fit, whatever was evicted for it, so that nothing is. The sizes are
 * those of its streams; with `attached`, it asks whether those fit without evicting an entry.
 */
Status eviction_check_entry(const Evictor *evictor, Transaction *transaction,
                            const Namespace *space, uint64_t required, uint64_t attached);

/*
 * Evicts until a batch fits, though nothing above `victims`. Gives how much may be written, or an
 * error that says why that is less than `need`.
 */
Status eviction_reserve(Evictor *evictor, VictimKind victims, uint64_t need, uint64_t *allowance);

/* Brings every namespace within its quota. */
Status eviction_keep_quotas(Evictor *evictor);

/* Frees some pages in a row, after MAP_FULL. */
void eviction_on_map_full(Evictor *evictor);

/* One step of background work. OK if there was some, else MISS. */
Status eviction_step(Evictor *evictor);

/* Deletes all garbage. */
Status eviction_collect(Evictor *evictor);

/* Does all upkeep that is due, and evicts from `space` what is not pinned, down to `max_size`. */
Status eviction_gc(Evictor *evictor, const Namespace *space, uint64_t max_size);
Status eviction_totals(const Evictor *evictor, const Namespace *space, Totals *totals);

/* Refuses if the disk has no room for the copy. */
Status eviction_compact(Evictor *evictor);

/* Pins or unpins. MISS if there is no such record, and E_LIMIT if too much would be pinned. */
Status eviction_pin(const Evictor *evictor, Transaction *transaction, const Address *address,
                    bool pinned);
