/*
 * A daemon that has gone closes its socket, and one that is slow does not. Without the daemon,
 * every worker compiles and dumps every program. So a job that has heard from its daemon outlasts a
 * stall, and only a job that never has gives up quickly.
 */
#include "client/lib/endpoint.h"

#include <string.h>

/* A stall of a minute, and time for the daemon to catch up. */
#define STALL_PATIENCE_MS 70000
/* A process of a job that has given up waits this long, in case the daemon is back. */
#define RETRY_GREETING_MS 100
#define START_MS_MIN 10000

DaemonState *endpoint_daemon(const Endpoint *endpoint) {
    JobState *job = endpoint->job_state;
    bool shared = job && (*endpoint->socket ? strcmp(endpoint->socket, job->socket) == 0
                                            : job->socket_is_default);

    return shared ? &job->daemon : &endpoint->own_state->daemon;
}

uint64_t endpoint_silence_limit(const Endpoint *endpoint, bool greeted) {
    Liveness liveness = endpoint_daemon(endpoint)->liveness;

    if (endpoint->timeout_is_set)
        return endpoint->timeout_ms;
    if (liveness == DAEMON_SILENT)
        return greeted ? TIMEOUT_MIN_MS : RETRY_GREETING_MS;
    return liveness == DAEMON_ANSWERING && !endpoint->impatient ? STALL_PATIENCE_MS
                                                                : endpoint->timeout_ms;
}

uint64_t endpoint_start_limit(const Endpoint *endpoint) {
    return MAX(endpoint->timeout_ms, START_MS_MIN);
}

void endpoint_give_up(const Endpoint *endpoint) {
    /* A client that waits less than the others must not end their wait. */
    if (!endpoint->timeout_is_set && !endpoint->impatient)
        endpoint_daemon(endpoint)->liveness = DAEMON_SILENT;
}
