#include "client/lib/lineage.h"

#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/macros.h"

/* The kernel's pids end below 2^22. */
#define PID_BITS 22
/* Fields of /proc/PID/stat, counted from 1 as in proc(5). */
#define FIELD_NAME 2
#define FIELD_PARENT 4
#define FIELD_START 22

typedef struct ProcessStat {
    uint64_t pid, parent, start_ticks;
} ProcessStat;

static bool process_stat_read(const char *name, ProcessStat *stat) {
    char path[64], text[1024] = "";

    snprintf(path, sizeof path, "/proc/%s/stat", name);
    AUTO(close) int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || read(fd, text, sizeof text - 1) <= 0)
        return false;
    stat->pid = strtoull(text, NULL, 10);

    /* The name may hold spaces and parentheses. */
    const char *at = strrchr(text, ')');
    for (int field = FIELD_NAME + 1; at && (at = strchr(at + 1, ' ')); field++) {
        if (field == FIELD_PARENT)
            stat->parent = strtoull(at, NULL, 10);
        if (field == FIELD_START) {
            stat->start_ticks = strtoull(at, NULL, 10);
            return true;
        }
    }
    return false;
}

/*
 * The kernel gives the start in ticks of 10 ms, in which a build runs several compilers one after
 * another. Within that tick, the CPU time that the process has used is the better guess.
 */
static uint64_t age_estimate(uint64_t start_ticks) {
    uint64_t tick_ns = NS_PER_SECOND / (uint64_t)sysconf(_SC_CLK_TCK);
    uint64_t now = clock_ns(CLOCK_BOOTTIME), most = now - MIN(now, start_ticks * tick_ns);

    return MIN(MAX(clock_ns(CLOCK_PROCESS_CPUTIME_ID), most - MIN(most, tick_ns)), most);
}

Lineage lineage_read(void) {
    Lineage lineage = {.count = 0};
    ProcessStat stat = {0};
    char name[24] = "self";

    while (lineage.count < LINEAGE_MAX && process_stat_read(name, &stat)) {
        if (lineage.count == 0)
            lineage.age_ns = age_estimate(stat.start_ticks);
        /* With the start time, neither a reused pid nor another container's is the same id. */
        lineage.ids[lineage.count++] = stat.start_ticks << PID_BITS | stat.pid;
        snprintf(name, sizeof name, "%llu", (unsigned long long)stat.parent);
    }
    return lineage;
}
