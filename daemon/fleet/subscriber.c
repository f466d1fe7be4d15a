#include "daemon/fleet/subscriber.h"

#include <assert.h>
#include <poll.h>
#include <pthread.h>

#include "daemon/fleet/object_names.h"
#include "daemon/runtime/allocate.h"

#define CHANGES_MAX 64
#define SLEEP_SLICE_MS 50

typedef struct ChangeQueue {
    uint8_t digests[CHANGES_MAX][DIGEST_SIZE];
    size_t count; /* above CHANGES_MAX after an overflow */
} ChangeQueue;

struct Subscriber {
    Engine *engine;
    SubscriberHandler *handle;
    void *context;
    pthread_t thread;
    uv_async_t wake_loop;
    pthread_mutex_t lock;
    ChangeQueue changes;
};

static void on_change(void *context, const char *name) {
    Subscriber *subscriber = context;
    uint8_t digest[DIGEST_SIZE];

    if (!slot_name_digest(name, digest))
        return;
    pthread_mutex_lock(&subscriber->lock);
    if (subscriber->changes.count < CHANGES_MAX)
        memcpy(subscriber->changes.digests[subscriber->changes.count], digest, DIGEST_SIZE);
    subscriber->changes.count++;
    pthread_mutex_unlock(&subscriber->lock);
    uv_async_send(&subscriber->wake_loop);
}

/* Reconnects after each failure. Polling finds the changes that it misses meanwhile. */
static void *subscriber_main(void *context) {
    Subscriber *subscriber = context;
    Engine *engine = subscriber->engine;

    while (!engine->stopping) {
        EngineConn *conn;
        if (engine->ops->conn_new(engine, &conn) >= 0) {
            if (engine->ops->listen(conn, on_change, subscriber) < 0)
                log_debug("not listening to the fleet: %s", error_message());
            engine->ops->conn_free(conn);
        }
        for (uint64_t ms = 0; ms < engine->settings->timeout_ms && !engine->stopping;
             ms += SLEEP_SLICE_MS)
            poll(NULL, 0, SLEEP_SLICE_MS);
    }
    return NULL;
}

static void on_changes_queued(uv_async_t *handle) {
    Subscriber *subscriber = CONTAINER_OF(handle, Subscriber, wake_loop);

    pthread_mutex_lock(&subscriber->lock);
    ChangeQueue changes = subscriber->changes;
    subscriber->changes.count = 0;
    pthread_mutex_unlock(&subscriber->lock);
    if (changes.count > CHANGES_MAX)
        subscriber->handle(subscriber->context, NULL);
    for (size_t i = 0; changes.count <= CHANGES_MAX && i < changes.count; i++)
        subscriber->handle(subscriber->context, changes.digests[i]);
}

static void on_closed(uv_handle_t *handle) {
    Subscriber *subscriber = CONTAINER_OF(handle, Subscriber, wake_loop);

    pthread_mutex_destroy(&subscriber->lock);
    free(subscriber);
}

Subscriber *subscriber_start(uv_loop_t *loop, Engine *engine, SubscriberHandler *handle,
                             void *context) {
    if (!engine->ops->listen)
        return NULL;

    Subscriber *subscriber = NEW(Subscriber);
    *subscriber = (Subscriber){.engine = engine, .handle = handle, .context = context};
    pthread_mutex_init(&subscriber->lock, NULL);
    uv_async_init(loop, &subscriber->wake_loop, on_changes_queued);
    uv_unref((uv_handle_t *)&subscriber->wake_loop);
    if (pthread_create(&subscriber->thread, NULL, subscriber_main, subscriber) == 0)
        return subscriber;
    uv_close((uv_handle_t *)&subscriber->wake_loop, on_closed);
    return NULL;
}

void subscriber_stop(Subscriber *subscriber) {
    if (!subscriber)
        return;
    assert(subscriber->engine->stopping);
    pthread_join(subscriber->thread, NULL);
    uv_close((uv_handle_t *)&subscriber->wake_loop, on_closed);
}
