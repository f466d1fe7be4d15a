/*
 * This daemon's membership of the fleet: the engine, the HMAC keys, the I/O threads, and whether
 * the engine works at the moment. For the loop thread; I/O jobs may read only the fields that never
 * change.
 */
#pragma once

#include "base/arena.h"
#include "daemon/cache/leases.h"
#include "daemon/config/settings.h"
#include "daemon/fleet/hmac_keys.h"
#include "daemon/fleet/io_pool.h"
#include "daemon/fleet/object_names.h"
#include "daemon/fleet/rules/breaker.h"
#include "daemon/fleet/subscriber.h"
#include "proto/counters.h"
#include "wire.pb-c.h"

typedef struct FleetObserver {
    void (*on_breaker)(void *context); /* the breaker has opened or closed */
    SubscriberHandler *on_change;
    void *context;
} FleetObserver;

/*
 * Finds out whether the engine answers, which fleet it holds, and whether it enforces conditions.
 */
typedef struct HealthCheck {
    IoJob io_job;
    bool tests_conditions;

    bool conditional;
    bool identified; /* false if there is no identity yet and this host is read-only */
    uint8_t identity[ONCECACHE_ID_SIZE];
} HealthCheck;

typedef struct Fleet {
    /* These never change. */
    FleetSettings settings;
    Engine engine;
    IoPool *io_pool;
    Subscriber *subscriber;
    Database *database;
    char host[HOST_NAME_MAX + 1];
    uint8_t daemon[DIGEST_SIZE]; /* identifies this daemon across restarts */

    FleetObserver observer;
    HmacKeys hmac_keys;
    uint64_t lease_ttl_ms;
    Breaker breaker;
    char cause[ERROR_MESSAGE_SIZE]; /* why the breaker is open */
    uint64_t outages;
    bool conditional; /* the engine enforces conditional writes, so leases work */
    bool tested;      /* `conditional` has been tested since the last failure */
    bool identified;  /* `identity` is known */
    uint8_t identity[ONCECACHE_ID_SIZE];
    HealthCheck check;
    bool checking;
    size_t io_jobs; /* sent and not yet done */
    uv_timer_t check_timer, deadline_timer;
} Fleet;

/* A request that waits for the fleet's first answer. */
typedef struct FleetWaiter {
    /*
     * `answer` is NULL if an entry has arrived, and the request should look in the catalog again.
     * Otherwise it is the reason for the miss log, such as "absent", "compiling" or "down", and the
     * request goes on to the local lease table.
     */
    void (*done)(struct FleetWaiter *waiter, const char *answer);
    const char *token;
    bool wants_lease, wants_attachments;
    bool refreshes; /* the fleet's entry should replace a different local one */
    uint64_t since;
    uint32_t pid;
    struct FleetWaiter *prev, *next;
} FleetWaiter;

/* What the fleet needs of the service, which it cannot see. */
typedef struct FleetHooks {
    void (*count)(void *context, const Namespace *space, Counter counter, uint64_t amount);
    uint32_t (*pid_of)(const Claim *claim);
    void *context;
} FleetHooks;

/* For --check-config and a reload: checks the settings and reads the keys, without the network. */
Status fleet_check(const FleetSettings *settings, HmacKeys *hmac_keys);

/* Leaves `*fleet` NULL if there is no fleet.url. */
Status fleet_open(uv_loop_t *loop, const Settings *settings, Database *database,
                  FleetObserver observer, Fleet **fleet);
/* After a reload: takes the new keys and lease.ttl. */
void fleet_configure(Fleet *fleet, const Settings *settings, const HmacKeys *hmac_keys);
/* Runs the loop until all I/O jobs are done. */
void fleet_close(Fleet *fleet);

static inline bool fleet_is_up(const Fleet *fleet) {
    return !fleet->breaker.open && !fleet->engine.stopping;
}

static inline bool fleet_can_hold_leases(const Fleet *fleet) {
    return fleet->conditional && !fleet->settings.read_only;
}

/* Runs a job on an I/O thread. If it fails or passes its deadline, the breaker opens. */
void fleet_send(Fleet *fleet, IoJob *io_job);

/*
 * Writes a text that is equal on all hosts that share this namespace's entries and leases. Returns
 * false if this host does not share them at the moment.
 */
bool fleet_scope(const Fleet *fleet, const FleetSpace *space, char scope[ONCECACHE_SCOPE_SIZE]);

Pb__FleetState *fleet_describe(const Fleet *fleet, Arena *arena);

/* Between three quarters of `ms` and all of it, so that hosts do not poll in step. */
uint64_t interval_jittered(uint64_t ms);
