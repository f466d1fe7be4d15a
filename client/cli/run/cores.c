#include "client/cli/run/cores.h"

#include <math.h>
#include <sched.h>
#include <stdio.h>

/* Reads up to two numbers from the file's first line. What is not a number counts as 0. */
static double number_read(const char *path, double *second) {
    AUTO(fclose) FILE *file = fopen(path, "re");
    char line[64], *rest;

    if (!file || !fgets(line, sizeof line, file))
        return 0;
    double first = strtod(line, &rest);
    *second = strtod(rest, NULL);
    return first;
}

/* A container's own limit, which its processes see at the root of cgroup v2 or v1. */
static double cores_in_quota(void) {
    double period = 0, unused, quota = number_read("/sys/fs/cgroup/cpu.max", &period);

    if (quota <= 0) {
        quota = number_read("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", &unused);
        period = number_read("/sys/fs/cgroup/cpu/cpu.cfs_period_us", &unused);
    }
    return quota > 0 && period > 0 ? quota / period : INFINITY;
}

static double cores_allowed(void) {
    cpu_set_t allowed;

    if (sched_getaffinity(0, sizeof allowed, &allowed) < 0)
        return (double)sysconf(_SC_NPROCESSORS_ONLN);
    return CPU_COUNT(&allowed);
}

void cores_correct(oncecache_client *client, TimeUsed used, TimeSaved *saved) {
    AUTO(frame_clear) Frame reply = {0};
    Pb__Timing timing = PB__TIMING__INIT;
    double wall_ns = (double)used.wall_ns, cpu_ns = (double)used.cpu_ns;

    if (saved->cpu_ns <= 0 || wall_ns <= 0)
        return;
    /* A launcher may give its workers more cores than this process has, but not a larger quota. */
    double allowed = cores_allowed(), quota = cores_in_quota();
    double cores = MIN(MAX(allowed, cpu_ns / wall_ns), quota);
    int64_t bound_ns = (int64_t)((cpu_ns + (double)saved->cpu_ns) / cores - wall_ns);
    if (bound_ns <= saved->clock_ns)
        return;
    timing.job_saved_ns = (uint64_t)(bound_ns - saved->clock_ns);
    saved->clock_ns = bound_ns;
    (void)client_call(client, REQUEST(TIMING, timing, &timing), &reply);
}
