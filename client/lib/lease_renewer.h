/*
 * The thread that keeps a lease alive. It renews, so that a live compile keeps its lease for as
 * long as it takes and a frozen one loses it; and when the daemon restarts it takes the lease
 * again.
 */
#pragma once

#include "client/lib/key.h"

typedef struct LeaseRenewer {
    const Endpoint *endpoint;
    const oncecache_key *key;
    DaemonConn *conn; /* the thread's while it runs; NULL while the daemon is away */
    uint64_t ttl_ms;

    bool running, stopping;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t wake;
} LeaseRenewer;

/* Takes `link`. Without a thread to be had, the lease just expires after its time to live. */
void renewer_start(LeaseRenewer *renewer, const Endpoint *endpoint, const oncecache_key *key,
                   DaemonConn *conn, uint64_t ttl_ms);

/* Gives the link back, or NULL. */
DaemonConn *renewer_stop(LeaseRenewer *renewer);
