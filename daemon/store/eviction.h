/*
 * How much the store may hold, and the evicting that keeps it there. For the writer thread, between
 * transactions: each step here is a small transaction of its own.
 */
#pragma once

#include "daemon/config/settings.h"
#include "daemon/store/usage.h"
#include "proto/counters.h"

/* What a change to one entry dirties beyond its data: a few pages in each table. */
#define ENTRY_WRITE_SIZE (32 * KIB)

/* News for the loop, which may hold a copy. */
typedef struct Eviction {
    Address address;
    Counter event;
    struct Eviction *next;
} Eviction;

typedef struct Room {
    Database *database;
    Settings settings;
    uint64_t busy_serial; /* being written, so not garbage yet; or 0 */
    uint64_t spared;      /* entries from this serial on are the latest, and stay */
    Eviction *evictions;  /* committed, and not yet told */

    bool draining; /* on its way down from the high mark to the low one */
    bool sweeping; /* looking for entries past store.max_age, from `sweep` on */
    Position sweep;
    bool may_shrink; /* the file has not been compared with a new store.max_size yet */
} Room;

void room_configure(Room *room, const Settings *settings);

/* What store.min_free comes to on this disk. */
uint64_t room_floor(const Settings *settings, const DiskUse *disk);

/* The most that one transaction should write. */
uint64_t room_batch_size(const Room *room);

/*
 * Fails if an entry would not fit, whatever was evicted for it, so that nothing is. The sizes are
 * those of its streams; with `attached`, it asks whether those fit without evicting an entry.
 */
Status room_check_entry(const Room *room, Transaction *transaction, const Namespace *space,
                        uint64_t required, uint64_t attached);

/*
 * Evicts until a batch fits, though nothing above `victims`. Gives how much may be written, or an
 * error that says why that is less than `need`.
 */
Status room_make(Room *room, RankKind victims, uint64_t need, uint64_t *allowance);

/* Brings every namespace within its quota. */
Status room_keep_quotas(Room *room);

/* Frees some pages in a row, after MAP_FULL. */
void room_relieve(Room *room);

/* One step of background work. OK if there was some, else MISS. */
Status room_tend(Room *room);

/* Deletes all garbage. */
Status room_collect(Room *room);

/* Does all upkeep that is due, and evicts from `space` what is not pinned, down to `max_size`. */
Status room_tidy(Room *room, const Namespace *space, uint64_t max_size);
Status room_totals(const Room *room, const Namespace *space, Totals *totals);

/* Refuses if the disk has no room for the copy. */
Status room_compact(Room *room);

/* Pins or unpins. MISS if there is no such record, and E_LIMIT if too much would be pinned. */
Status room_pin(const Room *room, Transaction *transaction, const Address *address, bool pinned);
