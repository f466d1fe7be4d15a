/*
 * The state is a memfd of `run`, which workers open as /proc/PID/fd/N. An inherited descriptor
 * would not survive the launchers that close them all. A file would need a writable folder, could
 * lie on a disk that hangs, and would stay behind if `run` were killed.
 *
 * The variable holds that path and the memfd's random name. On another host or in another pid
 * namespace the path can lead to any file, so it is opened only if its link shows that name.
 */
#include "client/lib/job_state.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/random.h"

/* Increase the number with any change to JobState, as a job can mix versions of the library. */
#define NAME_PREFIX "oncecache-job-1-"
#define TEXT_SIZE 128

static JobState *state_map(int fd) {
    void *state = mmap(NULL, sizeof(JobState), PROT_READ | PROT_WRITE,
                       MAP_SHARED | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0);

    return state == MAP_FAILED ? NULL : state;
}

Status job_file_export(const char *variable, const char *prefix, int *fd) {
    const char *known = *fd >= 0 ? secure_getenv(variable) : NULL;
    char pid[16] = "", name[TEXT_SIZE / 2], value[TEXT_SIZE];
    uint64_t random;

    if (known && strstr(known, prefix)) {
        snprintf(name, sizeof name, "%s", strstr(known, prefix));
    } else {
        TRY(random_fill(&random, sizeof random));
        snprintf(name, sizeof name, "%s%016" PRIx64, prefix, random);
        *fd = descriptor_past_stdio(memfd_create(name, MFD_CLOEXEC));
    }
    /* Not getpid(), as /proc may belong to an outer pid namespace. */
    if (*fd < 0 || readlink("/proc/self", pid, sizeof pid - 1) < 0)
        return error_from_errno("cannot make the job's shared memory");
    snprintf(value, sizeof value, "/proc/%s/fd/%d:%s", pid, *fd, name);
    return setenv(variable, value, 1) < 0 ? error_no_memory() : ONCECACHE_OK;
}

int job_file_open(const char *variable, const char *prefix) {
    const char *value = secure_getenv(variable), *name = value ? strchr(value, ':') : NULL;
    char path[TEXT_SIZE], target[TEXT_SIZE] = "";

    if (!name || strncmp(name + 1, prefix, strlen(prefix)) != 0)
        return -1;
    snprintf(path, sizeof path, "%.*s", (int)(name - value), value);
    if (readlink(path, target, sizeof target - 1) < 0 || !strstr(target, name))
        return -1;
    return descriptor_past_stdio(open(path, O_RDWR | O_CLOEXEC));
}

Status job_state_create(JobState **state) {
    AUTO(close) int fd = -1;
    struct rlimit file_size;

    /* Beyond this limit, ftruncate() would raise SIGXFSZ. */
    if (getrlimit(RLIMIT_FSIZE, &file_size) == 0 && file_size.rlim_cur < sizeof **state)
        return error_set(ONCECACHE_E_LIMIT, "the limit on file sizes is too low");
    TRY(job_file_export(JOB_STATE_VARIABLE, NAME_PREFIX, &fd));
    if (ftruncate(fd, sizeof **state) < 0 || !(*state = state_map(fd)))
        return error_from_errno("cannot make the job's shared memory");
    take_fd(&fd);
    return ONCECACHE_OK;
}

JobState *job_state_open(void) {
    AUTO(close) int fd = job_file_open(JOB_STATE_VARIABLE, NAME_PREFIX);
    struct stat file;

    return fd >= 0 && fstat(fd, &file) == 0 && file.st_size == sizeof(JobState) ? state_map(fd)
                                                                                : NULL;
}

JobState *job_state_new_private(void) {
    return state_map(-1);
}

void job_state_close(JobState *state) {
    if (state)
        munmap(state, sizeof *state);
}
