/*
 * The threads that talk to the engine. They are a pool of their own, so that a fleet that hangs
 * takes none from hashing and decompressing; and the loop never has to wait for one.
 */
#pragma once

#include "daemon/fleet/engines/engine.h"
#include "daemon/runtime/task.h"

#define IO_POOL_SIZE 24

typedef struct IoJob IoJob;

/* One piece of work with the engine. */
struct IoJob {
    /* On a thread. An error is the engine's, and opens the breaker. */
    Status (*work)(IoJob *io_job, EngineConn *conn);
    /* On the loop, with any error's message in place. May free the job. */
    void (*done)(IoJob *io_job, Status status);
    bool urgent; /* it keeps or ends a lease, and goes first */
    /* When the loop stops waiting for it; 0 for never. Its work sets it, and moves it on. */
    _Atomic uint64_t deadline;

    Task task;
    IoJob *prev, *next;
};

typedef struct IoPool IoPool;

/* Called for each job, before its own `done`. */
typedef void IoJobObserver(void *context, const IoJob *io_job);

IoPool *io_pool_new(uv_loop_t *loop, Engine *engine, IoJobObserver *observe, void *context);
void io_pool_submit(IoPool *io_pool, IoJob *io_job);

/* Whether a job that runs is past its deadline. Each counts once. */
bool io_pool_is_late(IoPool *io_pool, uint64_t now);

/* Fails the jobs that have not started. */
void io_pool_cancel_queued(IoPool *io_pool);

/* For a job that needs a second connection. */
Status io_pool_conn_acquire(IoPool *io_pool, EngineConn **conn);
void io_pool_conn_release(IoPool *io_pool, EngineConn *conn);

/* Runs the loop until all jobs are done. The loop must run once more, to free the pool. */
void io_pool_stop(IoPool *io_pool);
