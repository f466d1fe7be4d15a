/* Work that is too slow for the loop: it runs in libuv's thread pool, and ends on the loop. */
#pragma once

#include <uv.h>

#include "base/error.h"

#define POOL_THREADS "16"

typedef struct Task Task;
typedef Status TaskWork(Task *task);
/* Gets what the work returned, with its error message in place. May free the task. */
typedef void TaskDone(Task *task, Status status);

/* One party's large tasks. They get only a share of the pool, so that others always find room. */
typedef struct Lane {
    unsigned running;
    Task *queue;
} Lane;

struct Task {
    uv_work_t request;
    uv_loop_t *loop;
    Lane *lane;
    TaskWork *work;
    TaskDone *done;
    Failure result;
    Task *prev, *next;
};

/* `size` is about how many bytes it works through. A small task does not queue in its `lane`. */
void task_start(Task *task, uv_loop_t *loop, Lane *lane, uint64_t size, TaskWork *work,
                TaskDone *done);
