/*
 * Runs jobs that talk to the engine, and lends each one a connection. The threads are a pool of
 * their own, so that a fleet that hangs takes none from hashing and decompressing.
 *
 * A running job cannot be interrupted, but the loop never has to wait for one: once a job passes
 * its deadline, the fleet opens the breaker and lets the waiters go on. The job's `done` is still
 * called when it ends.
 */
#pragma once

#include "daemon/fleet/engines/engine.h"
#include "daemon/runtime/task.h"

#define IO_POOL_SIZE 24

typedef struct IoJob IoJob;

/* One piece of work with the engine. */
struct IoJob {
    /*
     * Runs on an I/O thread. Return only errors of the engine, because any error opens the breaker.
     */
    Status (*work)(IoJob *io_job, EngineConn *conn);
    /* Runs on the loop thread, with error_message() set for an error. May free the job. */
    void (*done)(IoJob *io_job, Status status);
    bool urgent; /* goes to the front of the queue, as a renewal or a health check must */
    /* When the job counts as late, by steady_ms(); 0 for never. `work` sets and extends it. */
    _Atomic uint64_t deadline;

    struct IoPool *io_pool;
    Task task;
    IoJob *prev, *next;
};

typedef struct IoPool IoPool;

/* Called for each job, before its own `done`. */
typedef void IoJobObserver(void *context, const IoJob *io_job);

IoPool *io_pool_new(uv_loop_t *loop, Engine *engine, IoJobObserver *observe, void *context);
void io_pool_submit(IoPool *io_pool, IoJob *io_job);

/*
 * Whether a running job is past its deadline. Resets that deadline to 0, so each is reported once.
 */
bool io_pool_is_late(IoPool *io_pool, uint64_t now);

/* Fails the jobs that have not started. */
void io_pool_cancel_queued(IoPool *io_pool);

/* For a job that needs a second connection. */
Status io_pool_conn_acquire(IoPool *io_pool, EngineConn **conn);
void io_pool_conn_release(IoPool *io_pool, EngineConn *conn);

/* Runs the loop until all jobs are done. The loop must run once more, to free the pool. */
void io_pool_stop(IoPool *io_pool);
