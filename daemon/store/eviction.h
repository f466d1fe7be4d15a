/*
 * The store's size limit, and the eviction that enforces it.
 *
 * The limit is 7/8 of store.max_size, or of what store.min_free leaves of the disk. Space is freed
 * in this order: garbage chunks, then attachments (oldest first), then entries (lowest GDSF
 * priority first). Pinned entries are never evicted. Eviction has four triggers:
 *
 * - A write needs space, and eviction_reserve() evicts for it. If that frees too little, the write
 *   fails with NO_ROOM.
 * - The writer is idle, and eviction_step() evicts from 95% of the limit down to 90%.
 * - A namespace is over its quota, or an entry is past store.max_age.
 * - A user runs `oncecache gc`.
 *
 * Nothing is evicted for the address-space limit, which may be that of the one job that started the
 * daemon. Writes past what can be mapped fail instead.
 *
 * Only the writer thread evicts, between its jobs' transactions. Each step is a small transaction
 * of its own, so a step that fails undoes no earlier one.
 */
#pragma once

#include "daemon/config/settings.h"
#include "daemon/store/format/usage.h"
#include "proto/counters.h"

/* Tells the loop of an eviction, so that it can count it and drop its copy in memory. */
typedef struct Eviction {
    Address address;
    Counter event;
    struct Eviction *next;
} Eviction;

typedef struct Evictor {
    Database *database;
    Settings settings;
    uint64_t busy_serial;    /* being written, so listed as garbage but not to be deleted; or 0 */
    uint64_t protected_from; /* entries from this serial on were just written, and stay */
    Eviction *evictions;     /* committed, and not yet reported to the loop */

    bool draining; /* background eviction has started, and has not reached 90% yet */
    bool sweeping; /* looking for entries past store.max_age, from `sweep` on */
    Position sweep;
    bool may_shrink; /* the file's size is to be compared with store.max_size again */
} Evictor;

void eviction_configure(Evictor *evictor, const Settings *settings);

/* store.min_free in bytes, with `auto` resolved for this disk. */
uint64_t eviction_min_free(const Settings *settings, const DiskUse *disk);

/* The bytes that a change to one entry dirties, beyond its data: a few pages in each table. */
uint64_t eviction_change_size(const Evictor *evictor);

/* The most that one transaction should write. */
uint64_t eviction_batch_size(const Evictor *evictor);

/*
 * Fails if an entry cannot fit however much is evicted, so that nothing is evicted in vain. The
 * sizes are those of its streams. If `attached` is not 0, the entry must fit without evicting any
 * other entry, though other attachments may go.
 */
Status eviction_check_entry(const Evictor *evictor, Transaction *transaction,
                            const Namespace *space, uint64_t required, uint64_t attached);

/*
 * Evicts, up to the kind `victims`, until a batch fits. Sets `*allowance` to the bytes that may be
 * written. If that is less than `need`, returns an error that says why.
 */
Status eviction_reserve(Evictor *evictor, VictimKind victims, uint64_t need, uint64_t *allowance);

/* Brings every namespace within its quota. */
Status eviction_keep_quotas(Evictor *evictor);

/* After MAP_FULL: grows the map if it may, and evicts one batch to free consecutive pages. */
void eviction_on_map_full(Evictor *evictor);

/* One step of background work. OK if there was some, else MISS. */
Status eviction_step(Evictor *evictor);

/* Deletes all garbage. */
Status eviction_collect(Evictor *evictor);

/*
 * Enforces store.max_age and the quotas, evicts from `space` down to `max_size`, and deletes all
 * garbage.
 */
Status eviction_gc(Evictor *evictor, const Namespace *space, uint64_t max_size);

/* Compacts the store. Fails if the disk has no space for the copy. */
Status eviction_compact(Evictor *evictor);

/* Pins or unpins. MISS if there is no such record, and E_LIMIT if too much would be pinned. */
Status eviction_pin(const Evictor *evictor, Transaction *transaction, const Address *address,
                    bool pinned);
