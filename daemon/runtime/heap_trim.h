/*
 * Gives the kernel back the heap that dropped entries took. free() keeps it for the process, so it
 * would stay charged to the cgroup for which the daemon has just made room.
 */
#pragma once

#include "daemon/runtime/task.h"

typedef struct HeapTrim {
    Task task;
    uint64_t peak; /* the most that the entries have taken since the last trim */
    bool running;
} HeapTrim;

/* `used` is what the entries take of the heap now. Call this before any of them are dropped. */
void heap_trim_note(HeapTrim *trim, uint64_t used);

/* Trims on the thread pool, if `used` is well below its peak. */
void heap_trim_if_shrunk(HeapTrim *trim, uv_loop_t *loop, uint64_t used);
