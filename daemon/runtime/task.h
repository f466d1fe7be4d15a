/*
 * Work that is too slow for the loop. The loop submits a task to a pool, one of the pool's threads
 * runs it, and the task's `done` callback then runs on the loop.
 *
 * The daemon has three pools, so that a stall in one takes no threads from the others: the default
 * pool of task_start(), the store's writer, and the fleet's I/O pool.
 *
 * A pool starts its threads when it needs them. If it cannot start even one, the queued tasks fail.
 * Only the loop may call the functions in this file.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <uv.h>

#include "base/error.h"

typedef struct Task Task;
typedef struct TaskPool TaskPool;

typedef Status TaskWork(Task *task);
/* Gets the status of the work, with error_message() set for an error. May free the task. */
typedef void TaskDone(Task *task, Status status);

/* One namespace's large tasks. They may use only a few threads, so that others always find one. */
typedef struct Lane {
    unsigned running;
    Task *queue;
} Lane;

struct Task {
    TaskWork *work;
    TaskDone *done;

    /* Set by the pool. */
    TaskPool *pool;
    Lane *lane;
    atomic_bool started;
    Failure result;
    Task *prev, *next;
};

/* ---- The default pool, for hashing, decompressing and calls that block ---- */

/* `size` is about how many bytes the task processes. A small task does not queue in its `lane`. */
void task_start(Task *task, uv_loop_t *loop, Lane *lane, uint64_t size, TaskWork *work,
                TaskDone *done);

/* Calls task_pool_stop() for the default pool. */
void tasks_stop(void);

/* Whether the caller is the loop's thread. Unlike the rest, any thread may call it. */
bool thread_is_loop(void);

/* ---- Any pool ---- */

typedef struct TaskPoolOptions {
    const char *thread_name;
    size_t max_threads;
    void *context; /* for `joins` and `run` */

    /*
     * For a pool that runs its tasks in groups; give both or neither. Both run on its threads.
     *
     * `joins` is asked about each queued task in turn, with the pool locked, until it refuses one.
     * It must accept a task while `group` is empty.
     *
     * `run` replaces `work`, and sets each task's `result`. It may append tasks of its own to the
     * group, to have their `done` called. If it returns true and the queue is empty, it is called
     * again with an empty group, for background work. A new thread also starts with that call.
     */
    bool (*joins)(void *context, const Task *group, const Task *task);
    bool (*run)(void *context, Task **group);
} TaskPoolOptions;

TaskPool *task_pool_new(uv_loop_t *loop, TaskPoolOptions options);

/* Starts a thread now, for a pool that has background work. */
Status task_pool_add_thread(TaskPool *pool);

/* Keeps the loop alive until the task is done. An urgent task goes to the front of the queue. */
void task_pool_submit(TaskPool *pool, Task *task, bool urgent);

/* Takes back a task, unless it has started. Its `done` is then not called. */
bool task_pool_cancel(TaskPool *pool, Task *task);

/* Ends every task that has not started with this error, on the loop's next iteration. */
void task_pool_fail_queued(TaskPool *pool, Status error);

/* Runs the loop until all tasks are done. The loop must run once more, to free the pool. */
void task_pool_stop(TaskPool *pool);
