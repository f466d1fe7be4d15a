#include "daemon/runtime/task.h"

#include <assert.h>
#include <pthread.h>
#include <utlist.h>

#include "base/cleanup.h"
#include "daemon/runtime/allocate.h"

#define DEFAULT_POOL_THREADS 16
#define LANE_THREADS 4
/* The default follows `ulimit -s`, and all of it counts against an address-space limit. */
#define STACK_SIZE (2 * MIB)
#define SMALL_TASK_SIZE (256 * KIB)

struct TaskPool {
    TaskPoolOptions options;
    uv_async_t wake_loop;

    /* Only the loop uses these. */
    pthread_t *threads;
    size_t thread_count, unfinished;

    pthread_mutex_t lock; /* for the fields below */
    pthread_cond_t wake_thread;
    Task *queued, *finished;
    bool stopping;
};

static TaskPool *default_pool;
static _Thread_local bool has_pools;

bool thread_is_loop(void) {
    return has_pools;
}

/* ---- On the pool's threads ---- */

static Task *group_take(TaskPool *pool) {
    const TaskPoolOptions *options = &pool->options;
    Task *group = NULL, *task;

    while ((task = pool->queued) &&
           (options->joins ? options->joins(options->context, group, task) : !group)) {
        task->started = true;
        DL_DELETE(pool->queued, task);
        DL_APPEND(group, task);
    }
    return group;
}

static void *thread_main(void *context) {
    TaskPool *pool = context;
    bool background_work = pool->options.run != NULL;

    pthread_mutex_lock(&pool->lock);
    while (!pool->stopping) {
        Task *group = group_take(pool);
        if (!group && !background_work) {
            pthread_cond_wait(&pool->wake_thread, &pool->lock);
            continue;
        }
        pthread_mutex_unlock(&pool->lock);
        assert(group || pool->options.run);
        if (pool->options.run)
            background_work = pool->options.run(pool->options.context, &group);
        else
            failure_keep(&group->result, group->work(group));
        pthread_mutex_lock(&pool->lock);
        DL_CONCAT(pool->finished, group);
        if (group)
            uv_async_send(&pool->wake_loop);
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

/* ---- On the loop ---- */

static void lane_advance(Lane *lane) {
    Task *task = lane->queue;

    if (!task || lane->running == LANE_THREADS)
        return;
    DL_DELETE(lane->queue, task);
    lane->running++;
    task_pool_submit(default_pool, task, false);
}

static void unfinished_drop(TaskPool *pool) {
    assert(pool->unfinished > 0);
    if (--pool->unfinished == 0)
        uv_unref((uv_handle_t *)&pool->wake_loop);
}

static void on_finished(uv_async_t *handle) {
    TaskPool *pool = CONTAINER_OF(handle, TaskPool, wake_loop);
    Task *task, *following;

    pthread_mutex_lock(&pool->lock);
    Task *finished = take(pool->finished);
    pthread_mutex_unlock(&pool->lock);
    DL_FOREACH_SAFE (finished, task, following) {
        /* A task that `run` appended was never submitted, and has no pool. */
        if (task->pool)
            unfinished_drop(pool);
        if (task->lane) {
            task->lane->running--;
            lane_advance(task->lane);
        }
        task->done(task, failure_raise(&task->result));
    }
}

TaskPool *task_pool_new(uv_loop_t *loop, TaskPoolOptions options) {
    TaskPool *pool = NEW(TaskPool);

    assert(options.max_threads > 0 && !options.joins == !options.run);
    has_pools = true;
    pool->options = options;
    pool->threads = allocate(options.max_threads, sizeof *pool->threads);
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->wake_thread, NULL);
    uv_async_init(loop, &pool->wake_loop, on_finished);
    uv_unref((uv_handle_t *)&pool->wake_loop);
    return pool;
}

Status task_pool_add_thread(TaskPool *pool) {
    pthread_attr_t attributes;

    assert(pool->thread_count < pool->options.max_threads);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    int error = pthread_create(&pool->threads[pool->thread_count], &attributes, thread_main, pool);
    pthread_attr_destroy(&attributes);
    errno = error;
    if (errno != 0)
        return error_from_errno("cannot start a %s thread", pool->options.thread_name);
    pthread_setname_np(pool->threads[pool->thread_count++], pool->options.thread_name);
    return ONCECACHE_OK;
}

void task_pool_submit(TaskPool *pool, Task *task, bool urgent) {
    task->pool = pool;
    task->started = false;
    task->result.status = ONCECACHE_OK;
    pool->unfinished++;
    uv_ref((uv_handle_t *)&pool->wake_loop);

    pthread_mutex_lock(&pool->lock);
    assert(!pool->stopping);
    if (urgent)
        DL_PREPEND(pool->queued, task);
    else
        DL_APPEND(pool->queued, task);
    pthread_cond_signal(&pool->wake_thread);
    pthread_mutex_unlock(&pool->lock);

    if (pool->thread_count < MIN(pool->unfinished, pool->options.max_threads) &&
        task_pool_add_thread(pool) < 0 && pool->thread_count == 0)
        task_pool_fail_queued(pool, ONCECACHE_E_SYSTEM);
}

bool task_pool_cancel(TaskPool *pool, Task *task) {
    pthread_mutex_lock(&pool->lock);
    bool queued = !task->started && task->result.status == ONCECACHE_OK;
    if (queued)
        DL_DELETE(pool->queued, task);
    pthread_mutex_unlock(&pool->lock);

    if (queued)
        unfinished_drop(pool);
    return queued;
}

void task_pool_fail_queued(TaskPool *pool, Status error) {
    Task *task;

    pthread_mutex_lock(&pool->lock);
    DL_FOREACH (pool->queued, task)
        failure_keep(&task->result, error);
    DL_CONCAT(pool->finished, pool->queued);
    pool->queued = NULL;
    pthread_mutex_unlock(&pool->lock);
    uv_async_send(&pool->wake_loop);
}

static void on_closed(uv_handle_t *handle) {
    TaskPool *pool = CONTAINER_OF(handle, TaskPool, wake_loop);

    pthread_cond_destroy(&pool->wake_thread);
    pthread_mutex_destroy(&pool->lock);
    free(pool->threads);
    free(pool);
}

void task_pool_stop(TaskPool *pool) {
    while (pool->unfinished > 0)
        uv_run(pool->wake_loop.loop, UV_RUN_ONCE);
    pthread_mutex_lock(&pool->lock);
    pool->stopping = true;
    pthread_cond_broadcast(&pool->wake_thread);
    pthread_mutex_unlock(&pool->lock);
    for (size_t i = 0; i < pool->thread_count; i++)
        pthread_join(pool->threads[i], NULL);
    /* For tasks that the last background work appended. */
    on_finished(&pool->wake_loop);
    uv_close((uv_handle_t *)&pool->wake_loop, on_closed);
}

/* ---- The default pool ---- */

void task_start(Task *task, uv_loop_t *loop, Lane *lane, uint64_t size, TaskWork *work,
                TaskDone *done) {
    if (!default_pool)
        default_pool = task_pool_new(loop, (TaskPoolOptions){"task", DEFAULT_POOL_THREADS});
    assert(default_pool->wake_loop.loop == loop);
    task->work = work;
    task->done = done;
    task->lane = size > SMALL_TASK_SIZE ? lane : NULL;
    if (task->lane) {
        DL_APPEND(lane->queue, task);
        lane_advance(lane);
    } else {
        task_pool_submit(default_pool, task, false);
    }
}

void tasks_stop(void) {
    if (default_pool)
        task_pool_stop(default_pool);
    default_pool = NULL;
}
