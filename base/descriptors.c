#include "base/descriptors.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdbool.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/cleanup.h"
#include "base/macros.h"
#include "base/syscall_numbers.h"

/* The kernel's default ceiling. Containers raise the limit to a billion, too many to try. */
#define DESCRIPTORS_TRIED_MAX (1 << 20)

/* Returns an errno, which ends the walk. */
typedef int DescriptorVisitor(void *context, int fd);

/* -1 for "." and "..". strtol() is not safe after fork(). */
static int descriptor_from_name(const char *name) {
    int fd = 0;

    if (*name == '.')
        return -1;
    for (; *name; name++)
        fd = fd * 10 + (*name - '0');
    return fd;
}

/* False if /proc cannot be read. It does without readdir(), which allocates. */
static bool descriptors_list(int first, DescriptorVisitor *visit, void *context, int *error) {
    AUTO(close) int folder = open("/proc/self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct dirent64 buffer[8];
    long size;

    while ((size = syscall(SYS_getdents64, folder, buffer, sizeof buffer)) > 0)
        for (long at = 0; at < size && !*error;) {
            const struct dirent64 *entry = (const void *)((const char *)buffer + at);
            int fd = descriptor_from_name(entry->d_name);
            if (fd >= first && fd != folder)
                *error = visit(context, fd);
            at += entry->d_reclen;
        }
    return size == 0;
}

/* Visits each open descriptor from `first` on. Returns the first errno that `visit` gives. */
static int descriptors_visit(int first, DescriptorVisitor *visit, void *context) {
    struct rlimit limit = {.rlim_max = DESCRIPTORS_TRIED_MAX};
    int error = 0;

    if (descriptors_list(first, visit, context, &error))
        return error;
    /* The hard limit, since the soft one may have been lowered below a descriptor that is open. */
    getrlimit(RLIMIT_NOFILE, &limit);
    for (int fd = first; fd < (int)MIN(limit.rlim_max, DESCRIPTORS_TRIED_MAX) && !error; fd++)
        if (fcntl(fd, F_GETFD) >= 0)
            error = visit(context, fd);
    return error;
}

static int close_now(void *context, int fd) {
    (void)context;
    close(fd);
    return 0;
}

void descriptors_close_from(int first) {
    /* Since Linux 5.9. */
    if (syscall(SYS_close_range, first, ~0U, 0) < 0)
        descriptors_visit(first, close_now, NULL);
}

#if defined(__GLIBC__) && __GLIBC_MINOR__ >= 34

int descriptors_close_at_spawn(posix_spawn_file_actions_t *actions, int first) {
    return posix_spawn_file_actions_addclosefrom_np(actions, first);
}

#else

static int close_at_spawn(void *actions, int fd) {
    return fcntl(fd, F_GETFD) == 0 ? posix_spawn_file_actions_addclose(actions, fd) : 0;
}

/* This misses a descriptor that another thread opens, without O_CLOEXEC, before the spawn. */
int descriptors_close_at_spawn(posix_spawn_file_actions_t *actions, int first) {
    return descriptors_visit(first, close_at_spawn, actions);
}

#endif
