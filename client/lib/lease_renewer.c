#include "client/lib/lease_renewer.h"

#include <poll.h>

#include "base/clock.h"
#include "base/threads.h"

/* Bounds how late a restart is noticed. Waiters leave the lease to its holder for much longer. */
#define POLL_INTERVAL_MS 100
#define RENEWALS_PER_TTL 4

static void renewer_resume(LeaseRenewer *renewer) {
    AUTO(daemon_conn_close) DaemonConn *conn = NULL;
    AUTO(frame_clear) Frame reply = {0};
    Pb__Resume resume = PB__RESUME__INIT;

    resume.digest = renewer->key->message.digest;
    resume.name = renewer->key->message.name;
    if (daemon_conn_new(renewer->endpoint, &conn) < 0)
        return;
    /* This wait holds nobody up, so it outlasts any stall, and ends with the compile. */
    conn->cancelled = &renewer->stopping;
    if (daemon_conn_handshake(conn) < 0 ||
        daemon_conn_call(conn, REQUEST(RESUME, resume, &resume), NULL, &reply) < 0)
        return;
    /* If another worker has the lease by now, both compile and the first publish wins. */
    if (frame_reply(&reply)->body_case == PB__REPLY__BODY_LEASE)
        renewer->ttl_ms = frame_reply(&reply)->lease->ttl_ms;
    conn->cancelled = NULL;
    renewer->conn = take(conn);
}

/* False if a stalled daemon has many renewals unread. One more could block this thread. */
static bool renewer_can_send(const LeaseRenewer *renewer) {
    return poll(&(struct pollfd){.fd = renewer->conn->socket.fd, .events = POLLOUT}, 1, 0) > 0;
}

static void renewer_tick(LeaseRenewer *renewer, uint64_t *renewed_at) {
    Pb__Renew renew = PB__RENEW__INIT;
    uint64_t now = steady_ms();

    if (renewer->conn && now >= *renewed_at + renewer->ttl_ms / RENEWALS_PER_TTL &&
        renewer_can_send(renewer)) {
        *renewed_at = now;
        (void)daemon_conn_send(renewer->conn, REQUEST(RENEW, renew, &renew), NULL);
    }
    if (renewer->conn && (renewer->conn->broken || daemon_conn_is_lost(renewer->conn)))
        daemon_conn_close(take(renewer->conn));
    if (!renewer->conn)
        renewer_resume(renewer);
}

/* Sleeps until the next tick. False if the thread should stop. */
static bool renewer_sleep(LeaseRenewer *renewer) {
    uint64_t interval_ms = MIN(POLL_INTERVAL_MS, renewer->ttl_ms / RENEWALS_PER_TTL + 1);
    struct timespec until = timespec_from_ms(steady_ms() + interval_ms);

    pthread_mutex_lock(&renewer->lock);
    while (!renewer->stopping &&
           pthread_cond_timedwait(&renewer->wake, &renewer->lock, &until) == 0)
        ;
    bool stopping = renewer->stopping;
    pthread_mutex_unlock(&renewer->lock);
    return !stopping;
}

static void *renewer_main(void *context) {
    uint64_t renewed_at = steady_ms();

    while (renewer_sleep(context))
        renewer_tick(context, &renewed_at);
    return NULL;
}

void renewer_start(LeaseRenewer *renewer, const Endpoint *endpoint, const oncecache_key *key,
                   DaemonConn *conn, uint64_t ttl_ms) {
    pthread_condattr_t steady;

    *renewer = (LeaseRenewer){
        .endpoint = endpoint,
        .key = key,
        .conn = conn,
        .ttl_ms = ttl_ms,
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    pthread_condattr_init(&steady);
    pthread_condattr_setclock(&steady, CLOCK_MONOTONIC);
    pthread_cond_init(&renewer->wake, &steady);
    pthread_condattr_destroy(&steady);

    renewer->running = thread_start_without_signals(&renewer->thread, renewer_main, renewer) == 0;
}

DaemonConn *renewer_stop(LeaseRenewer *renewer) {
    if (renewer->running) {
        pthread_mutex_lock(&renewer->lock);
        renewer->stopping = true;
        pthread_cond_signal(&renewer->wake);
        pthread_mutex_unlock(&renewer->lock);
        pthread_join(renewer->thread, NULL);
    }
    pthread_cond_destroy(&renewer->wake);
    pthread_mutex_destroy(&renewer->lock);
    return take(renewer->conn);
}
