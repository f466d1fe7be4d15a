/*
 * Notices when the loop has not run for a while, as a timer that fires late. Clients wait during
 * such a stall, and some then compile without the cache, so each one is logged and counted.
 */
#pragma once

#include <uv.h>

typedef struct StallMonitor {
    uint64_t count, total_ms;

    uv_timer_t timer;
    uint64_t checked_at, cpu_ms; /* the time of the last check, and the loop's CPU time then */
} StallMonitor;

/* The monitor does not keep the loop alive. */
void stall_monitor_start(StallMonitor *monitor, uv_loop_t *loop);
void stall_monitor_stop(StallMonitor *monitor);
