/*
 * Each region is a memfd of `run`, which workers open as /proc/PID/fd/N. An inherited descriptor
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
#include "base/macros.h"
#include "base/random.h"
#include "proto/digest.h"

/* A job can mix versions of the library, so a layout that changes needs a new name. */
typedef struct Region {
    const char *variable, *name_prefix;
    size_t size;
} Region;

static const Region state_region = {JOB_STATE_VARIABLE, "oncecache-job-1-", sizeof(JobState)};
static const Region notices_region = {JOB_NOTICES_VARIABLE, "oncecache-notices-1-",
                                      sizeof(JobNotices)};

#define TEXT_SIZE 128

static void *region_map(const Region *region, int fd) {
    void *memory = mmap(NULL, region->size, PROT_READ | PROT_WRITE,
                        MAP_SHARED | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0);

    return memory == MAP_FAILED ? NULL : memory;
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

/* `*memory` is mapped, unless `memory` is NULL. */
static Status region_create(const Region *region, void **memory) {
    AUTO(close) int fd = -1;
    struct rlimit file_size;

    /* Beyond this limit, ftruncate() would raise SIGXFSZ. */
    if (getrlimit(RLIMIT_FSIZE, &file_size) == 0 && file_size.rlim_cur < region->size)
        return error_set(ONCECACHE_E_LIMIT, "the limit on file sizes is too low");
    TRY(job_file_export(region->variable, region->name_prefix, &fd));
    if (ftruncate(fd, (off_t)region->size) < 0 || (memory && !(*memory = region_map(region, fd))))
        return error_from_errno("cannot make the job's shared memory");
    take_fd(&fd);
    return ONCECACHE_OK;
}

static void *region_open(const Region *region) {
    AUTO(close) int fd = job_file_open(region->variable, region->name_prefix);
    struct stat file;

    return fd >= 0 && fstat(fd, &file) == 0 && (size_t)file.st_size == region->size
               ? region_map(region, fd)
               : NULL;
}

void job_notices_create(void) {
    if (region_create(&notices_region, NULL) < 0)
        unsetenv(JOB_NOTICES_VARIABLE);
}

Status job_state_create(JobState **state) {
    void *memory = NULL;

    TRY(region_create(&state_region, &memory));
    *state = memory;
    return ONCECACHE_OK;
}

JobState *job_state_open(void) {
    return region_open(&state_region);
}

JobState *job_state_new_private(void) {
    return region_map(&state_region, -1);
}

void job_state_close(JobState *state) {
    if (state)
        munmap(state, sizeof *state);
}

/* Adds the hash to the set, which forgets another if it is full. False if it was there already. */
static bool notices_add(JobNotices *notices, uint64_t hash) {
    for (size_t i = 0; i < COUNT_OF(notices->hashes); i++) {
        uint64_t found = 0;
        if (atomic_compare_exchange_strong(&notices->hashes[(hash + i) % COUNT_OF(notices->hashes)],
                                           &found, hash))
            return true;
        if (found == hash)
            return false;
    }
    atomic_store(&notices->hashes[(hash >> 1) % COUNT_OF(notices->hashes)], hash);
    return true;
}

/* Outside a job, the process remembers each cause, whether or not this caller asks about that. */
static bool notice_is_first(const char *cause, bool or_in_process) {
    static JobNotices own;
    JobNotices *shared = region_open(&notices_region);
    uint8_t digest[DIGEST_SIZE] = {0};
    uint64_t hash;

    (void)digest_of(cause, strlen(cause), digest);
    memcpy(&hash, digest, sizeof hash);
    /* Zero marks a free place. */
    bool first = notices_add(shared ? shared : &own, hash | 1);
    if (!shared)
        return first || !or_in_process;
    munmap(shared, sizeof *shared);
    return first;
}

bool oncecache_is_first_in_job(const char *cause) {
    return !cause || notice_is_first(cause, false);
}

bool is_first_in_job_or_process(const char *cause) {
    return notice_is_first(cause, true);
}
