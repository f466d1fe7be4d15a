/*
 * Gives the kernel back the heap that has been freed. free() keeps it for the process, so it would
 * stay charged to the cgroup in which the daemon has just made room.
 */
#pragma once

#include "daemon/runtime/task.h"

typedef struct HeapTrim {
    bool wanted; /* set it when much may have been freed */

    Task task;
    bool running;
    uint64_t next_at;
} HeapTrim;

/* Call this regularly. It trims on the thread pool, at most a few times a second. */
void heap_trim_if_wanted(HeapTrim *trim, uv_loop_t *loop);
