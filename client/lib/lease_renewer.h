/*
 * The thread that keeps a lease alive. It renews the lease four times per time to live, so that a
 * running compile keeps it for as long as it takes, and a frozen process loses it. If the
 * connection closes, as when the daemon restarts, it reconnects and asks for the lease again.
 */
#pragma once

#include "client/lib/key.h"

typedef struct LeaseRenewer {
    const Endpoint *endpoint;
    const oncecache_key *key;
    DaemonConn *conn; /* owned by the thread while it runs; NULL while disconnected */
    uint64_t ttl_ms;

    bool running;
    atomic_bool stopping;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t wake;
} LeaseRenewer;

/* Takes `conn`. If no thread can be started, the lease just expires after its time to live. */
void renewer_start(LeaseRenewer *renewer, const Endpoint *endpoint, const oncecache_key *key,
                   DaemonConn *conn, uint64_t ttl_ms);

/* Joins the thread, and returns the connection, or NULL if there is none now. */
DaemonConn *renewer_stop(LeaseRenewer *renewer);
