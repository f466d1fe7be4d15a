#include "daemon/runtime/task.h"

#include <utlist.h>

#define LANE_THREADS 4
#define SMALL_TASK_SIZE (256 * KIB)

static void lane_advance(Lane *lane);

static void on_work(uv_work_t *request) {
    Task *task = CONTAINER_OF(request, Task, request);
    failure_keep(&task->result, task->work(task));
}

static void on_done(uv_work_t *request, int cancelled) {
    Task *task = CONTAINER_OF(request, Task, request);

    (void)cancelled; /* nothing cancels tasks */
    if (task->lane) {
        task->lane->running--;
        lane_advance(task->lane);
    }
    task->done(task, failure_raise(&task->result));
}

static void lane_advance(Lane *lane) {
    Task *task = lane->queue;

    if (!task || lane->running == LANE_THREADS)
        return;
    DL_DELETE(lane->queue, task);
    lane->running++;
    uv_queue_work(task->loop, &task->request, on_work, on_done);
}

void task_start(Task *task, uv_loop_t *loop, Lane *lane, uint64_t size, TaskWork *work,
                TaskDone *done) {
    task->loop = loop;
    task->lane = size > SMALL_TASK_SIZE ? lane : NULL;
    task->work = work;
    task->done = done;
    if (!task->lane) {
        uv_queue_work(loop, &task->request, on_work, on_done);
        return;
    }
    DL_APPEND(lane->queue, task);
    lane_advance(lane);
}
