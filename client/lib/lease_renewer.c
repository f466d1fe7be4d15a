#include "client/lib/lease_renewer.h"

#include "base/clock.h"
#include "base/threads.h"

/* How soon it notices a restart: well within the time that former waiters hold back. */
#define WATCH_MS 100
#define RENEWALS_PER_TTL 4

static void keeper_resume(Keeper *keeper) {
    AUTO(link_close) Link *link = NULL;
    AUTO(frame_clear) Frame reply = {0};
    Pb__Resume resume = PB__RESUME__INIT;

    resume.digest = keeper->key->message.digest;
    resume.name = keeper->key->message.name;
    if (link_open(keeper->endpoint, &link) < 0 ||
        link_call(link, REQUEST(RESUME, resume, &resume), NULL, &reply) < 0)
        return;
    /* If another has the lease by now, both compile and the first publish wins. */
    if (frame_reply(&reply)->body_case == PB__REPLY__BODY_LEASE)
        keeper->ttl_ms = frame_reply(&reply)->lease->ttl_ms;
    keeper->link = take(link);
}

static void keeper_tend(Keeper *keeper, uint64_t *renewed_at) {
    Pb__Renew renew = PB__RENEW__INIT;
    uint64_t now = steady_ms();

    if (keeper->link && now >= *renewed_at + keeper->ttl_ms / RENEWALS_PER_TTL) {
        *renewed_at = now;
        (void)link_send(keeper->link, REQUEST(RENEW, renew, &renew), NULL);
    }
    if (keeper->link && (keeper->link->broken || link_is_lost(keeper->link)))
        link_close(take(keeper->link));
    if (!keeper->link)
        keeper_resume(keeper);
}

/* False if it is time to stop. */
static bool keeper_sleep(Keeper *keeper) {
    uint64_t nap = MIN(WATCH_MS, keeper->ttl_ms / RENEWALS_PER_TTL + 1);
    struct timespec until = timespec_from_ms(steady_ms() + nap);

    pthread_mutex_lock(&keeper->lock);
    while (!keeper->stopping && pthread_cond_timedwait(&keeper->wake, &keeper->lock, &until) == 0)
        ;
    bool stopping = keeper->stopping;
    pthread_mutex_unlock(&keeper->lock);
    return !stopping;
}

static void *keeper_main(void *context) {
    uint64_t renewed_at = steady_ms();

    while (keeper_sleep(context))
        keeper_tend(context, &renewed_at);
    return NULL;
}

void keeper_start(Keeper *keeper, const Endpoint *endpoint, const oncecache_key *key, Link *link,
                  uint64_t ttl_ms) {
    pthread_condattr_t steady;

    *keeper = (Keeper){
        .endpoint = endpoint,
        .key = key,
        .link = link,
        .ttl_ms = ttl_ms,
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    pthread_condattr_init(&steady);
    pthread_condattr_setclock(&steady, CLOCK_MONOTONIC);
    pthread_cond_init(&keeper->wake, &steady);
    pthread_condattr_destroy(&steady);

    keeper->running = thread_start_without_signals(&keeper->thread, keeper_main, keeper) == 0;
}

Link *keeper_stop(Keeper *keeper) {
    if (keeper->running) {
        pthread_mutex_lock(&keeper->lock);
        keeper->stopping = true;
        pthread_cond_signal(&keeper->wake);
        pthread_mutex_unlock(&keeper->lock);
        pthread_join(keeper->thread, NULL);
    }
    pthread_cond_destroy(&keeper->wake);
    pthread_mutex_destroy(&keeper->lock);
    return take(keeper->link);
}
