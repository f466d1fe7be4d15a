/*
 * Between the lease table and the fleet. Each key that this host has business with has one errand,
 * which makes one visit at a time: so a miss asks the fleet once, however many workers wait.
 *
 * The table stays in charge of this host's workers. While another host compiles, they wait in it
 * behind no holder; while one of them compiles, the errand holds the fleet's lease for it.
 */
#pragma once

#include "daemon/fleet/fleet.h"
#include "daemon/fleet/rules/slot.h"
#include "daemon/store/entry.h"

struct Service;
typedef struct KeySync KeySync;

typedef struct Replicator {
    struct Service *service;
    Fleet *fleet; /* NULL without a fleet.url, and then none of these does anything */
    KeySync *table;
    size_t owing;     /* errands with an upload or a tombstone to deliver */
    size_t uploading; /* of those, on their way now */
    size_t routines;  /* on their way to the fleet */
    uv_timer_t tick;
} Replicator;

/* A request that waits for the fleet's first answer. */
typedef struct FleetWaiter {
    /*
     * `answer` is NULL if an entry has come, and the asker should look again. Otherwise it is a
     * word for the journal, and the asker goes on as if there were no fleet.
     */
    void (*done)(struct FleetWaiter *fleet_waiter, const char *answer);
    const char *token;
    bool wants_lease, wants_attachments;
    bool refreshes; /* the fleet's entry is to take the place of another that this host has */
    uint64_t since;
    uint32_t pid;
    struct FleetWaiter *prev, *next;
} FleetWaiter;

Status replicator_open(Replicator *replicator, struct Service *service);
/* Gives what is owed a little time, and ends all. */
void replicator_close(Replicator *replicator);

/* The keys that the fleet has yet to hear about. Needs a fleet. */
size_t replicator_pending_count(const Replicator *replicator);

/* NULL if the asker will hear later; else the answer, at once. */
const char *replicator_ask(Replicator *replicator, const Address *address,
                           FleetWaiter *fleet_waiter);

/* News from this host. `replaced` may be NULL, and `named`, the id that it replaces, empty. */
void replicator_resumed(Replicator *replicator, const Address *address);
void replicator_lease_ended(Replicator *replicator, const Address *address, unsigned deaths,
                            const char *failure);
void replicator_published(Replicator *replicator, const Entry *entry, const Entry *replaced,
                          ProtobufCBinaryData named);
void replicator_saved(Replicator *replicator, const Address *address);
void replicator_tombstone(Replicator *replicator, const Address *address,
                          const uint8_t id[ONCECACHE_ID_SIZE]);

/*
 * Buries the entry and, with `any_id`, whichever the fleet has. True if the witness will hear
 * later: NULL once the fleet has that, or else why not.
 */
bool replicator_remove(Replicator *replicator, const Entry *entry, bool any_id,
                       FleetWaiter *witness);

/* The worker on another host that this key's waiters wait for, or NULL. */
const Pb__Holder *replicator_awaited(const Replicator *replicator, const Address *address,
                                     uint64_t *for_ms);
