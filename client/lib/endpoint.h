/* Where a client finds its daemon, what it says in its Hello, and how long it waits for it. */
#pragma once

#include "client/lib/job_state.h"
#include "proto/bounds.h"

/* Twice the interval of the daemon's heartbeats. */
#define TIMEOUT_MIN_MS 500

typedef struct Endpoint {
    char socket[PATH_MAX]; /* empty: the system's daemon, then the user's */
    char job[WORD_MAX + 1];
    char space[WORD_MAX + 1]; /* the namespace; empty for the private one */
    char label[WORD_MAX + 1]; /* shown beside this process's pid */
    bool timed;               /* see oncecache_client_set_timed() */

    uint64_t timeout_ms;
    bool timeout_is_set; /* by the user, so it is the limit for every silence */
    bool impatient;      /* for a command that has no compile at stake, and outlasts no stall */
    JobState *job_state; /* NULL outside a job */
    JobState *own_state; /* used unless the job's state is about this daemon */

    /* The socket of the user's own daemon, and the program that starts it. Each may be NULL. */
    char *own_socket, *starter;

    /* Called now and then while a stall lasts. */
    void (*on_stall)(void *context, const char *path, uint64_t limit_ms);
    void *context;
} Endpoint;

/* What is known of the endpoint's daemon. */
DaemonState *endpoint_daemon(const Endpoint *endpoint);

/* How long the daemon may be silent. `greeted` says that it has answered on this connection. */
uint64_t endpoint_silence_limit(const Endpoint *endpoint, bool greeted);

/* How long the user's own daemon may take to start, as when its libraries are on a slow disk. */
uint64_t endpoint_start_limit(const Endpoint *endpoint);

/* Tells the job's other processes that this limit has run out, so that they need not wait too. */
void endpoint_give_up(const Endpoint *endpoint);
