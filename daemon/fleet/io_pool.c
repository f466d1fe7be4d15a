#include "daemon/fleet/io_pool.h"

#include <assert.h>
#include <pthread.h>
#include <utlist.h>

#include "base/clock.h"
#include "daemon/runtime/allocate.h"

/* The server has connections from every host of the fleet, so each host keeps few. */
#define IDLE_CONNS_MAX 2
#define DEADLINE_CHECK_MS 50

struct IoPool {
    Engine *engine;
    TaskPool *tasks, *checks;
    uv_timer_t deadline_timer;
    IoJob *jobs; /* all that are submitted and not done; only the loop uses this list */

    pthread_mutex_t lock; /* for the idle connections */
    EngineConn *idle;
    size_t idle_count;
};

Status io_pool_conn_acquire(IoPool *io_pool, EngineConn **conn) {
    pthread_mutex_lock(&io_pool->lock);
    *conn = io_pool->idle;
    if (*conn) {
        io_pool->idle = (*conn)->next;
        io_pool->idle_count--;
    }
    pthread_mutex_unlock(&io_pool->lock);
    return *conn ? ONCECACHE_OK : io_pool->engine->ops->conn_new(io_pool->engine, conn);
}

void io_pool_conn_release(IoPool *io_pool, EngineConn *conn) {
    pthread_mutex_lock(&io_pool->lock);
    if (io_pool->idle_count < IDLE_CONNS_MAX) {
        conn->next = io_pool->idle;
        io_pool->idle = take(conn);
        io_pool->idle_count++;
    }
    pthread_mutex_unlock(&io_pool->lock);
    if (conn)
        io_pool->engine->ops->conn_free(conn);
}

static Status io_job_work(Task *task) {
    IoJob *io_job = CONTAINER_OF(task, IoJob, task);
    IoPool *io_pool = io_job->io_pool;
    EngineConn *conn;
    Failure result;

    TRY(io_pool_conn_acquire(io_pool, &conn));
    failure_keep(&result, io_job->work(io_job, conn));
    io_pool_conn_release(io_pool, conn);
    /* A finished job is not late, however long the loop takes to get to it. */
    io_job->deadline = 0;
    return failure_raise(&result);
}

static void io_job_done(Task *task, Status status) {
    IoJob *io_job = CONTAINER_OF(task, IoJob, task);
    IoPool *io_pool = io_job->io_pool;

    DL_DELETE(io_pool->jobs, io_job);
    if (!io_pool->jobs)
        uv_timer_stop(&io_pool->deadline_timer);
    io_job->done(io_job, status);
}

IoPool *io_pool_new(uv_loop_t *loop, Engine *engine) {
    IoPool *io_pool = NEW(IoPool);

    io_pool->engine = engine;
    io_pool->tasks = task_pool_new(loop, (TaskPoolOptions){"fleet", IO_POOL_SIZE});
    io_pool->checks = task_pool_new(loop, (TaskPoolOptions){"fleet-check", 1});
    uv_timer_init(loop, &io_pool->deadline_timer);
    pthread_mutex_init(&io_pool->lock, NULL);
    return io_pool;
}

void io_pool_cancel_queued(IoPool *io_pool) {
    task_pool_fail_queued(
        io_pool->tasks,
        error_set(ONCECACHE_E_UNAVAILABLE, "the fleet went down before this request was sent"));
}

/*
 * The engine's own timeouts are not enough: a lookup of a user's name has none, and a server that
 * sends slowly never trips them.
 */
static void on_deadline_timer(uv_timer_t *timer) {
    IoPool *io_pool = CONTAINER_OF(timer, IoPool, deadline_timer);
    uint64_t now = steady_ms(), margin = io_pool->engine->settings->timeout_ms / 2;
    IoJob *io_job;

    DL_FOREACH (io_pool->jobs, io_job) {
        uint64_t deadline = io_job->deadline;
        if (deadline == 0 || now + margin < deadline)
            continue;
        if (now >= deadline && atomic_compare_exchange_strong(&io_job->deadline, &deadline, 0))
            io_job->delayed(io_job, true);
        else if (!io_job->slow)
            io_job->delayed(io_job, false);
        io_job->slow = true;
    }
}

void io_pool_submit(IoPool *io_pool, IoJob *io_job) {
    io_job->deadline = 0;
    io_job->io_pool = io_pool;
    io_job->task.work = io_job_work;
    io_job->task.done = io_job_done;
    if (!io_pool->jobs)
        uv_timer_start(&io_pool->deadline_timer, on_deadline_timer, DEADLINE_CHECK_MS,
                       DEADLINE_CHECK_MS);
    DL_APPEND(io_pool->jobs, io_job);
    task_pool_submit(io_job->priority == IO_CHECK ? io_pool->checks : io_pool->tasks, &io_job->task,
                     io_job->priority == IO_URGENT);
}

static void on_closed(uv_handle_t *handle) {
    free(CONTAINER_OF(handle, IoPool, deadline_timer));
}

void io_pool_stop(IoPool *io_pool) {
    io_pool_cancel_queued(io_pool);
    task_pool_stop(io_pool->tasks);
    task_pool_stop(io_pool->checks);
    assert(!io_pool->jobs);
    for (EngineConn *conn; (conn = io_pool->idle); io_pool->engine->ops->conn_free(conn))
        io_pool->idle = conn->next;
    pthread_mutex_destroy(&io_pool->lock);
    uv_close((uv_handle_t *)&io_pool->deadline_timer, on_closed);
}
