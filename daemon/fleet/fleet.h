/*
 * The other hosts, as this daemon knows them: an engine, the secrets, and whether all that works at
 * the moment. For the loop, though trips may read what never changes.
 */
#pragma once

#include "base/arena.h"
#include "daemon/cache/leases.h"
#include "daemon/config/settings.h"
#include "daemon/fleet/io_pool.h"
#include "daemon/fleet/hmac_keys.h"
#include "daemon/fleet/object_names.h"
#include "daemon/fleet/rules/breaker.h"
#include "daemon/fleet/subscriber.h"
#include "proto/counters.h"
#include "wire.pb-c.h"

typedef struct FleetObserver {
    void (*on_breaker)(void *context); /* it has opened, or closed */
    SubscriberHandler *on_change;
    void *context;
} FleetObserver;

typedef struct HealthCheck {
    IoJob io_job;
    bool tests_conditions;

    bool conditional;
    bool identified; /* not where a read-only host is the fleet's first */
    uint8_t identity[ONCECACHE_ID_SIZE];
} HealthCheck;

typedef struct Fleet {
    /* These never change. */
    FleetSettings settings;
    EngineSite site;
    IoPool *io_pool;
    Subscriber *subscriber;
    Database *database;
    char host[HOST_NAME_MAX + 1];
    uint8_t daemon[DIGEST_SIZE];

    FleetObserver observer;
    HmacKeys hmac_keys;
    uint64_t lease_ttl_ms;
    Breaker breaker;
    char cause[ERROR_MESSAGE_SIZE]; /* of the breaker's being open */
    uint64_t outages;
    bool conditional, tested, identified;
    uint8_t identity[ONCECACHE_ID_SIZE];
    HealthCheck check;
    bool checking;
    size_t io_jobs;
    uv_timer_t check_timer, deadline_timer;
} Fleet;

/* A request that waits for the fleet's first answer. */
typedef struct FleetWaiter {
    /*
     * `answer` is NULL if an entry has come, and the asker should look again. Otherwise it is a
     * word for the journal, and the asker goes on as if there were no fleet.
     */
    void (*done)(struct FleetWaiter *waiter, const char *answer);
    const char *token;
    bool wants_lease, wants_attachments;
    bool refreshes; /* the fleet's entry is to take the place of another that this host has */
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

/* For --check-config and a reload: all that can be known without the network. */
Status fleet_check(const FleetSettings *settings, HmacKeys *hmac_keys);

/* Leaves `*fleet` NULL if there is no fleet.url. */
Status fleet_open(uv_loop_t *loop, const Settings *settings, Database *database,
                  FleetObserver observer, Fleet **fleet);
/* Takes the secrets and lease.ttl anew. */
void fleet_configure(Fleet *fleet, const Settings *settings, const HmacKeys *hmac_keys);
/* Runs the loop until all trips are done. */
void fleet_close(Fleet *fleet);

static inline bool fleet_is_up(const Fleet *fleet) {
    return !fleet->breaker.open && !fleet->site.stopping;
}

/* Whether this host can hold a lease for all. */
static inline bool fleet_can_hold_leases(const Fleet *fleet) {
    return fleet->conditional && !fleet->settings.read_only;
}

void fleet_send(Fleet *fleet, IoJob *io_job);

/* A text that is equal on the hosts that share this namespace's entries and leases now; or false.
 */
bool fleet_scope(const Fleet *fleet, const FleetSpace *space, char scope[ONCECACHE_SCOPE_SIZE]);

Pb__FleetState *fleet_describe(const Fleet *fleet, Arena *arena);

/* Between three quarters and all of it, so that hosts do not move in step. */
uint64_t interval_jittered(uint64_t ms);
