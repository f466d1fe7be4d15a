/*
 * Between the lease table and the fleet. Each key that this host has business with has one errand,
 * which makes one visit at a time: so a miss asks the fleet once, however many workers wait.
 *
 * The table stays in charge of this host's workers. While another host compiles, they wait in it
 * behind no holder; while one of them compiles, the errand holds the fleet's lease for it.
 */
#pragma once

#include "daemon/fleet/fleet.h"
#include "daemon/store/catalog.h"
#include "fleet.pb-c.h"

typedef struct Replicator {
    Fleet *fleet; /* NULL without a fleet.url, and then none of these does anything */
    struct KeySyncEnv *env;
    struct KeySync *table;
    size_t routines; /* on their way to the fleet */
    uv_timer_t tick;
} Replicator;

Status replicator_open(Replicator *replicator, uv_loop_t *loop, const Settings *settings,
                       Catalog *catalog, LeaseTable *leases, FleetHooks hooks);
/* The daemon is shutting down: no more lookups start, and leases are left for its next run. */
void replicator_stop(Replicator *replicator);
/* Gives what is owed a little time, and ends all. */
void replicator_close(Replicator *replicator);

/* The keys that the fleet has yet to hear about. Needs a fleet. */
size_t replicator_pending_count(const Replicator *replicator);

/* NULL if the asker will hear later; else the answer, at once. */
const char *replicator_ask(Replicator *replicator, const Address *address, FleetWaiter *waiter);

/* News from this host. `replaced` may be NULL, and `named`, the id that it replaces, empty. */
void replicator_resumed(Replicator *replicator, const Address *address);
void replicator_lease_ended(Replicator *replicator, const Address *address, unsigned deaths,
                            const char *failure);
void replicator_published(Replicator *replicator, const Entry *entry, const Entry *replaced,
                          ProtobufCBinaryData replaces_id);
void replicator_saved(Replicator *replicator, const Address *address);
void replicator_tombstone(Replicator *replicator, const Address *address,
                          const uint8_t id[ONCECACHE_ID_SIZE]);

/*
 * Buries the entry and, with `any_id`, whichever the fleet has. True if the witness will hear
 * later: NULL once the fleet has that, or else why not.
 */
bool replicator_remove(Replicator *replicator, const Entry *entry, bool any_id,
                       FleetWaiter *waiter);

/* The worker on another host that this key's waiters wait for, or NULL. */
const Pb__Holder *replicator_awaited(const Replicator *replicator, const Address *address,
                                     uint64_t *for_ms);
