#include "client/cli/run/cores.h"

#include <sched.h>
#include <stdio.h>

/* A container's own limit, which its processes see at the root. 0 if there is none. */
static double cores_in_quota(void) {
    AUTO(fclose) FILE *file = fopen("/sys/fs/cgroup/cpu.max", "re");
    char line[64], *rest;

    if (!file || !fgets(line, sizeof line, file))
        return 0;
    double quota = strtod(line, &rest), period = strtod(rest, NULL);
    return period > 0 ? quota / period : 0;
}

static double cores_usable(void) {
    double quota = cores_in_quota(), cores = (double)sysconf(_SC_NPROCESSORS_ONLN);
    cpu_set_t allowed;

    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        cores = CPU_COUNT(&allowed);
    return quota > 0 ? MIN(quota, cores) : cores;
}

void cores_correct(oncecache_client *client, TimeUsed used, TimeSaved *saved) {
    AUTO(frame_clear) Frame reply = {0};
    Pb__Timing timing = PB__TIMING__INIT;
    double wall_ns = (double)used.wall_ns, cpu_ns = (double)used.cpu_ns;

    if (saved->cpu_ns <= 0 || wall_ns <= 0)
        return;
    /* A launcher may give its workers more cores than this process has. */
    double cores = MAX(cores_usable(), cpu_ns / wall_ns);
    int64_t bound_ns = (int64_t)((cpu_ns + (double)saved->cpu_ns) / cores - wall_ns);
    if (bound_ns <= saved->clock_ns)
        return;
    timing.job_saved_ns = (uint64_t)(bound_ns - saved->clock_ns);
    saved->clock_ns = bound_ns;
    (void)client_call(client, REQUEST(TIMING, timing, &timing), &reply);
}
