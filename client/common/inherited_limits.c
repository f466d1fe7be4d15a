#include "client/common/inherited_limits.h"

#include <fcntl.h>
#include <sched.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "base/cleanup.h"
#include "base/files.h"

/* From linux/ioprio.h, which older systems lack. With no class, I/O follows the nice value. */
#define IOPRIO_WHO_PROCESS 1
#define IOPRIO_NO_CLASS 0

static void resource_limits_lift(void) {
    static const int resources[] = {RLIMIT_CPU, RLIMIT_FSIZE, RLIMIT_DATA, RLIMIT_AS};
    struct rlimit limit;

    for (size_t i = 0; i < COUNT_OF(resources); i++)
        if (setrlimit(resources[i], &(struct rlimit){RLIM_INFINITY, RLIM_INFINITY}) < 0 &&
            getrlimit(resources[i], &limit) == 0)
            (void)setrlimit(resources[i], &(struct rlimit){limit.rlim_max, limit.rlim_max});
}

/* False if the process stays below the default priority. */
static bool priority_restore(void) {
    struct rlimit limit;

    if (getrlimit(RLIMIT_NICE, &limit) == 0)
        (void)setrlimit(RLIMIT_NICE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
    /* RLIMIT_NICE may allow only a part of the way. The loop ends at the present value at worst. */
    for (int nice = 0; nice < PRIO_MAX && setpriority(PRIO_PROCESS, 0, nice) < 0;)
        nice++;
    /* After that, because leaving SCHED_IDLE needs the right to the present nice value. */
    (void)sched_setscheduler(0, SCHED_OTHER, &(struct sched_param){0});
    (void)syscall(SYS_ioprio_set, IOPRIO_WHO_PROCESS, 0, IOPRIO_NO_CLASS);
    return getpriority(PRIO_PROCESS, 0) <= 0 && sched_getscheduler(0) != SCHED_IDLE;
}

/*
 * The daemon shares the job's cgroup, and can be started again, so it should be killed for memory
 * no later than the job's workers. It gives up any protection, and keeps a score that is raised.
 */
static void oom_protection_drop(void) {
    AUTO(close) int fd = open("/proc/self/oom_score_adj", O_RDWR | O_CLOEXEC);
    char sign;

    if (fd >= 0 && read(fd, &sign, 1) == 1 && sign == '-')
        (void)file_write_at(fd, "0", 1, 0);
}

void inherited_limits_lift(void) {
    static const char warning[] =
        "oncecache: the daemon keeps the low priority of the job that started it, as RLIMIT_NICE "
        "allows no more; on a busy host it may stall\n";
    cpu_set_t all;

    resource_limits_lift();
    (void)sched_setaffinity(0, sizeof all, memset(&all, 0xff, sizeof all));
    oom_protection_drop();
    if (!priority_restore())
        (void)!write(STDERR_FILENO, warning, sizeof warning - 1);
}
