#include "daemon/runtime/heap_trim.h"

#include <malloc.h>

/* A trim walks all free memory, which is not worth doing for less. */
#define FREED_MIN (4 * MIB)

static Status trim_work(Task *task) {
    (void)task;
    malloc_trim(0);
    return ONCECACHE_OK;
}

static void trim_done(Task *task, Status status) {
    (void)status;
    CONTAINER_OF(task, HeapTrim, task)->running = false;
}

void heap_trim_note(HeapTrim *trim, uint64_t used) {
    trim->peak = MAX(trim->peak, used);
}

void heap_trim_if_shrunk(HeapTrim *trim, uv_loop_t *loop, uint64_t used) {
    if (trim->running || used + FREED_MIN > trim->peak)
        return;
    trim->peak = used;
    trim->running = true;
    task_start(&trim->task, loop, NULL, 0, trim_work, trim_done);
}
