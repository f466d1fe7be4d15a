#include "daemon/runtime/heap_trim.h"

#include <malloc.h>

/* A trim walks all free memory, and other threads cannot allocate meanwhile. */
#define PAUSE_MS 250

static Status trim_work(Task *task) {
    (void)task;
    malloc_trim(0);
    return ONCECACHE_OK;
}

static void trim_done(Task *task, Status status) {
    (void)status;
    CONTAINER_OF(task, HeapTrim, task)->running = false;
}

void heap_trim_if_wanted(HeapTrim *trim, uv_loop_t *loop) {
    if (!trim->wanted || trim->running || uv_now(loop) < trim->next_at)
        return;
    *trim = (HeapTrim){.running = true, .next_at = uv_now(loop) + PAUSE_MS};
    task_start(&trim->task, loop, NULL, 0, trim_work, trim_done);
}
