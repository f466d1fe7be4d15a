#include "daemon/fleet/subscriber.h"

#include <poll.h>
#include <pthread.h>

#include "daemon/fleet/object_names.h"
#include "daemon/runtime/allocate.h"

#define NEWS_MAX 64
#define NAP_MS 50

typedef struct News {
    uint8_t digests[NEWS_MAX][DIGEST_SIZE];
    size_t count; /* may be more than fit */
} News;

struct Herald {
    EngineSite *site;
    HeraldHandler *handle;
    void *context;
    pthread_t thread;
    uv_async_t wake_loop;
    pthread_mutex_t lock;
    News news;
};

static void on_change(void *context, const char *name) {
    Herald *herald = context;
    uint8_t digest[DIGEST_SIZE];

    if (!slot_name_digest(name, digest))
        return;
    pthread_mutex_lock(&herald->lock);
    if (herald->news.count < NEWS_MAX)
        memcpy(herald->news.digests[herald->news.count], digest, DIGEST_SIZE);
    herald->news.count++;
    pthread_mutex_unlock(&herald->lock);
    uv_async_send(&herald->wake_loop);
}

/* What it misses while it reconnects, the waiters' slow poll finds. */
static void *herald_main(void *context) {
    Herald *herald = context;
    EngineSite *site = herald->site;

    while (!site->stopping) {
        Engine *engine;
        if (site->kind->open(site, &engine) >= 0) {
            if (site->kind->listen(engine, on_change, herald) < 0)
                log_debug("not listening to the fleet: %s", error_message());
            site->kind->close(engine);
        }
        for (uint64_t ms = 0; ms < site->settings->timeout_ms && !site->stopping; ms += NAP_MS)
            poll(NULL, 0, NAP_MS);
    }
    return NULL;
}

static void on_news(uv_async_t *handle) {
    Herald *herald = CONTAINER_OF(handle, Herald, wake_loop);

    pthread_mutex_lock(&herald->lock);
    News news = herald->news;
    herald->news.count = 0;
    pthread_mutex_unlock(&herald->lock);
    if (news.count > NEWS_MAX)
        herald->handle(herald->context, NULL);
    for (size_t i = 0; news.count <= NEWS_MAX && i < news.count; i++)
        herald->handle(herald->context, news.digests[i]);
}

static void on_closed(uv_handle_t *handle) {
    Herald *herald = CONTAINER_OF(handle, Herald, wake_loop);

    pthread_mutex_destroy(&herald->lock);
    free(herald);
}

Herald *herald_start(uv_loop_t *loop, EngineSite *site, HeraldHandler *handle, void *context) {
    if (!site->kind->listen)
        return NULL;

    Herald *herald = NEW(Herald);
    *herald = (Herald){.site = site, .handle = handle, .context = context};
    pthread_mutex_init(&herald->lock, NULL);
    uv_async_init(loop, &herald->wake_loop, on_news);
    uv_unref((uv_handle_t *)&herald->wake_loop);
    if (pthread_create(&herald->thread, NULL, herald_main, herald) == 0)
        return herald;
    uv_close((uv_handle_t *)&herald->wake_loop, on_closed);
    return NULL;
}

void herald_stop(Herald *herald) {
    if (!herald)
        return;
    pthread_join(herald->thread, NULL);
    uv_close((uv_handle_t *)&herald->wake_loop, on_closed);
}
