#include "daemon/fleet/io_pool.h"

#include <pthread.h>
#include <utlist.h>

#include "daemon/runtime/allocate.h"

/* An engine has a connection from every host, so each keeps few. */
#define IDLE_ENGINES_MAX 2

struct IoPool {
    EngineSite *site;
    IoJobObserver *observe;
    void *context;
    uv_async_t wake_loop;
    pthread_t threads[IO_POOL_SIZE];
    size_t thread_count, unfinished;

    pthread_mutex_t lock;
    pthread_cond_t wake_thread;
    IoJob *queued, *running, *finished;
    Engine *idle;
    size_t idle_count;
    bool stopping;
};

Status io_pool_conn_acquire(IoPool *io_pool, Engine **engine) {
    pthread_mutex_lock(&io_pool->lock);
    *engine = io_pool->idle;
    if (*engine) {
        io_pool->idle = (*engine)->next;
        io_pool->idle_count--;
    }
    pthread_mutex_unlock(&io_pool->lock);
    return *engine ? ONCECACHE_OK : io_pool->site->kind->open(io_pool->site, engine);
}

void io_pool_conn_release(IoPool *io_pool, Engine *engine) {
    pthread_mutex_lock(&io_pool->lock);
    if (io_pool->idle_count < IDLE_ENGINES_MAX) {
        engine->next = io_pool->idle;
        io_pool->idle = take(engine);
        io_pool->idle_count++;
    }
    pthread_mutex_unlock(&io_pool->lock);
    if (engine)
        io_pool->site->kind->close(engine);
}

static void io_job_run(IoPool *io_pool, IoJob *io_job) {
    Engine *engine;

    if (failure_keep(&io_job->result, io_pool_conn_acquire(io_pool, &engine)) < 0)
        return;
    failure_keep(&io_job->result, io_job->work(io_job, engine));
    io_pool_conn_release(io_pool, engine);
}

static void *io_pool_main(void *context) {
    IoPool *io_pool = context;

    pthread_mutex_lock(&io_pool->lock);
    while (!io_pool->stopping) {
        IoJob *io_job = io_pool->queued;
        if (!io_job) {
            pthread_cond_wait(&io_pool->wake_thread, &io_pool->lock);
            continue;
        }
        DL_DELETE(io_pool->queued, io_job);
        DL_APPEND(io_pool->running, io_job);
        io_job->started = true;
        pthread_mutex_unlock(&io_pool->lock);
        io_job_run(io_pool, io_job);
        pthread_mutex_lock(&io_pool->lock);
        DL_DELETE(io_pool->running, io_job);
        DL_APPEND(io_pool->finished, io_job);
        uv_async_send(&io_pool->wake_loop);
    }
    pthread_mutex_unlock(&io_pool->lock);
    return NULL;
}

static void on_finished(uv_async_t *handle) {
    IoPool *io_pool = CONTAINER_OF(handle, IoPool, wake_loop);
    IoJob *io_job, *following;

    pthread_mutex_lock(&io_pool->lock);
    IoJob *finished = take(io_pool->finished);
    pthread_mutex_unlock(&io_pool->lock);
    DL_FOREACH_SAFE (finished, io_job, following) {
        if (--io_pool->unfinished == 0)
            uv_unref((uv_handle_t *)handle);
        io_pool->observe(io_pool->context, io_job);
        io_job->done(io_job, failure_raise(&io_job->result));
    }
}

IoPool *io_pool_new(uv_loop_t *loop, EngineSite *site, IoJobObserver *observe, void *context) {
    IoPool *io_pool = NEW(IoPool);

    *io_pool = (IoPool){.site = site, .observe = observe, .context = context};
    pthread_mutex_init(&io_pool->lock, NULL);
    pthread_cond_init(&io_pool->wake_thread, NULL);
    uv_async_init(loop, &io_pool->wake_loop, on_finished);
    uv_unref((uv_handle_t *)&io_pool->wake_loop);
    return io_pool;
}

static void queue_fail(IoPool *io_pool, Status status) {
    IoJob *io_job;

    pthread_mutex_lock(&io_pool->lock);
    DL_FOREACH (io_pool->queued, io_job)
        failure_keep(&io_job->result, status);
    DL_CONCAT(io_pool->finished, io_pool->queued);
    io_pool->queued = NULL;
    pthread_mutex_unlock(&io_pool->lock);
    uv_async_send(&io_pool->wake_loop);
}

void io_pool_cancel_queued(IoPool *io_pool) {
    queue_fail(io_pool, error_set(ONCECACHE_E_UNAVAILABLE, "the fleet failed before its turn"));
}

void io_pool_submit(IoPool *io_pool, IoJob *io_job) {
    io_pool->unfinished++;
    uv_ref((uv_handle_t *)&io_pool->wake_loop);
    io_job->deadline = 0;
    pthread_mutex_lock(&io_pool->lock);
    if (io_job->urgent)
        DL_PREPEND(io_pool->queued, io_job);
    else
        DL_APPEND(io_pool->queued, io_job);
    pthread_cond_signal(&io_pool->wake_thread);
    pthread_mutex_unlock(&io_pool->lock);

    if (io_pool->thread_count >= MIN(io_pool->unfinished, IO_POOL_SIZE))
        return;
    errno = pthread_create(&io_pool->threads[io_pool->thread_count], NULL, io_pool_main, io_pool);
    if (errno == 0)
        io_pool->thread_count++;
    else if (io_pool->thread_count == 0)
        queue_fail(io_pool, error_from_errno("cannot start a thread"));
}

bool io_pool_is_late(IoPool *io_pool, uint64_t now) {
    bool late = false;
    IoJob *io_job;

    pthread_mutex_lock(&io_pool->lock);
    DL_FOREACH (io_pool->running, io_job) {
        uint64_t deadline = io_job->deadline;
        late |= deadline > 0 && deadline <= now &&
                atomic_compare_exchange_strong(&io_job->deadline, &deadline, 0);
    }
    pthread_mutex_unlock(&io_pool->lock);
    return late;
}

static void on_closed(uv_handle_t *handle) {
    IoPool *io_pool = CONTAINER_OF(handle, IoPool, wake_loop);

    pthread_cond_destroy(&io_pool->wake_thread);
    pthread_mutex_destroy(&io_pool->lock);
    free(io_pool);
}

void io_pool_stop(IoPool *io_pool) {
    io_pool_cancel_queued(io_pool);
    while (io_pool->unfinished > 0)
        uv_run(io_pool->wake_loop.loop, UV_RUN_ONCE);
    pthread_mutex_lock(&io_pool->lock);
    io_pool->stopping = true;
    pthread_cond_broadcast(&io_pool->wake_thread);
    pthread_mutex_unlock(&io_pool->lock);
    for (size_t i = 0; i < io_pool->thread_count; i++)
        pthread_join(io_pool->threads[i], NULL);
    for (Engine *engine; (engine = io_pool->idle); io_pool->site->kind->close(engine))
        io_pool->idle = engine->next;
    uv_close((uv_handle_t *)&io_pool->wake_loop, on_closed);
}
