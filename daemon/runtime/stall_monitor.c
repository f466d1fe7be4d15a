#include "daemon/runtime/stall_monitor.h"

#include "base/clock.h"
#include "base/quantity.h"
#include "daemon/runtime/log.h"

#define CHECK_MS 250
/* Half of the time for which a client's first request waits. */
#define STALL_MIN_MS 1000

static uint64_t thread_cpu_ms(void) {
    return clock_ns(CLOCK_THREAD_CPUTIME_ID) / NS_PER_MS;
}

static void on_check(uv_timer_t *timer) {
    StallMonitor *monitor = CONTAINER_OF(timer, StallMonitor, timer);
    uint64_t now = steady_ms(), cpu_ms = thread_cpu_ms();
    uint64_t gap = now - monitor->checked_at, busy = cpu_ms - monitor->cpu_ms;

    monitor->checked_at = now;
    monitor->cpu_ms = cpu_ms;
    if (gap < STALL_MIN_MS + CHECK_MS)
        return;
    monitor->count++;
    monitor->total_ms += gap;
    log_warning("stalled for %s, in which no client was served: %s", duration_readable(gap).text,
                busy > gap / 2 ? "the daemon was busy"
                               : "the daemon was stopped, or short of CPU time or memory");
}

void stall_monitor_start(StallMonitor *monitor, uv_loop_t *loop) {
    *monitor = (StallMonitor){.checked_at = steady_ms(), .cpu_ms = thread_cpu_ms()};
    uv_timer_init(loop, &monitor->timer);
    uv_timer_start(&monitor->timer, on_check, CHECK_MS, CHECK_MS);
    uv_unref((uv_handle_t *)&monitor->timer);
}

void stall_monitor_stop(StallMonitor *monitor) {
    uv_close((uv_handle_t *)&monitor->timer, NULL);
}
