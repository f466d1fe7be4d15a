/*
 * The service's way into the fleet. It tells the replicator about misses, leases, publishes and
 * removals on this host, and the replicator passes each on to that key's KeySync (key_sync.h). A
 * KeySync runs one transaction at a time, so a miss asks the fleet once however many workers wait.
 *
 * The local lease table stays in charge of this host's workers. While another host compiles, they
 * wait in that table with no local holder. While one of them compiles, the KeySync holds the
 * fleet's lease on its behalf.
 *
 * Everything here runs on the loop thread, and never blocks it.
 */
#pragma once

#include "daemon/fleet/fleet.h"
#include "daemon/store/catalog.h"
#include "fleet.pb-c.h"

typedef struct Replicator {
    Fleet *fleet; /* NULL without a fleet.url; the functions below then do nothing */
    struct KeySyncEnv *env;
    struct KeySync *table;
    size_t routines;     /* routine uploads in flight, which shutdown waits for */
    uint64_t drained_ms; /* time spent in replicator_drain() */
    uv_timer_t tick;
} Replicator;

Status replicator_open(Replicator *replicator, uv_loop_t *loop, const Settings *settings,
                       Catalog *catalog, LeaseTable *leases, FleetHooks hooks);
/* Runs the loop until pending uploads and tombstones are sent, for up to 10 s over all calls. */
void replicator_drain(Replicator *replicator);
/* The daemon is shutting down: no more lookups start, and leases are left for its next run. */
void replicator_stop(Replicator *replicator);
/* Drains once more, and then drops what is still to be sent. */
void replicator_close(Replicator *replicator);

/* How many keys have an upload or a tombstone still to send. Needs a fleet. */
size_t replicator_pending_count(const Replicator *replicator);

/*
 * Looks a key up in the fleet. Returns NULL if the waiter was queued, and its `done` will be called
 * later. Otherwise returns the answer at once (see FleetWaiter), and keeps no pointer to the
 * waiter.
 */
const char *replicator_ask(Replicator *replicator, const Address *address, FleetWaiter *waiter);

/* A worker has taken its local lease back after this daemon restarted. */
void replicator_resumed(Replicator *replicator, const Address *address);
/* The key's local lease has ended. The arguments are those of the lease table's `on_end`. */
void replicator_lease_ended(Replicator *replicator, const Address *address, unsigned deaths,
                            const char *failure);
/*
 * Queues an upload of the entry, and tombstones for what it replaces: `replaced`, the local entry
 * (may be NULL), and `replaces_id`, the id that the client named (may be empty).
 */
void replicator_published(Replicator *replicator, const Entry *entry, const Entry *replaced,
                          ProtobufCBinaryData replaces_id);
/* The key's entry has reached the disk, so its upload can start. */
void replicator_saved(Replicator *replicator, const Address *address);
/* Queues a tombstone, which deletes the entry with this id from the fleet. */
void replicator_tombstone(Replicator *replicator, const Address *address,
                          const uint8_t id[ONCECACHE_ID_SIZE]);

/*
 * Queues a tombstone for the entry and, with `any_id`, for whichever entry the fleet has under its
 * key. Returns true if the waiter's `done` will be called: with NULL once the engine has the
 * tombstones, or else with the reason why not.
 */
bool replicator_remove(Replicator *replicator, const Entry *entry, bool any_id,
                       FleetWaiter *waiter);

/* The worker on another host that this key's waiters wait for, or NULL. */
const Pb__Holder *replicator_awaited(const Replicator *replicator, const Address *address,
                                     uint64_t *for_ms);
