/*
 * The thread that keeps a lease alive. It renews, so that a live compile keeps its lease for as
 * long as it takes and a frozen one loses it; and when the daemon restarts it takes the lease
 * again.
 */
#pragma once

#include "client/lib/key.h"

typedef struct Keeper {
    const Endpoint *endpoint;
    const oncecache_key *key;
    Link *link; /* the thread's while it runs; NULL while the daemon is away */
    uint64_t ttl_ms;

    bool running, stopping;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t wake;
} Keeper;

/* Takes `link`. Without a thread to be had, the lease just expires after its time to live. */
void keeper_start(Keeper *keeper, const Endpoint *endpoint, const oncecache_key *key, Link *link,
                  uint64_t ttl_ms);

/* Gives the link back, or NULL. */
Link *keeper_stop(Keeper *keeper);
