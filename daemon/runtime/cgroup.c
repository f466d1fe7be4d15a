#include "daemon/runtime/cgroup.h"

#include <stdio.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/files.h"

/* cgroup v1 gives about 2^63 for no limit. */
#define LIMIT_MAX (UINT64_C(1) << 62)

typedef struct Hierarchy {
    const char *mark;  /* in /proc/self/cgroup, just before the path */
    const char *mount; /* where systemd and every container runtime put it */
    const char *limit_files[2];
    const char *held[6]; /* the rows of memory.stat that cannot be reclaimed */
} Hierarchy;

/* A host that has both gives the memory controller to v1. */
static const Hierarchy hierarchies[] = {
    {":memory:/", "/sys/fs/cgroup/memory", {"memory.limit_in_bytes"}, {"total_rss", "total_shmem"}},
    /* Above memory.high, the kernel slows all of the cgroup's processes almost to a stop. */
    {"::/",
     "/sys/fs/cgroup",
     {"memory.max", "memory.high"},
     {"anon", "shmem", "kernel_stack", "pagetables", "slab_unreclaimable", "sock"}},
};

/* The cgroup that has the lowest limit. */
typedef struct Limiter {
    const Hierarchy *hierarchy;
    char folder[PATH_MAX];
    uint64_t limit;
} Limiter;

static FILE *file_open(const char *folder, const char *name) {
    char path[PATH_MAX];
    return path_format(path, "%s/%s", folder, name) < 0 ? NULL : fopen(path, "re");
}

static bool number_read(FILE *file, uint64_t *number) {
    char line[32], *end;

    if (!file || !fgets(line, sizeof line, file))
        return false;
    *number = strtoull(line, &end, 10);
    return end != line;
}

/* `process` is its folder in /proc. */
static bool folder_find(const Hierarchy *hierarchy, const char *process, char folder[PATH_MAX]) {
    AUTO(fclose) FILE *file = file_open(process, "cgroup");

    for (char line[PATH_MAX]; file && fgets(line, sizeof line, file);) {
        const char *rest = strchr(line, ':');
        line[strcspn(line, "\n")] = '\0';
        if (rest && strncmp(rest, hierarchy->mark, strlen(hierarchy->mark)) == 0)
            return path_format(folder, "%s%s", hierarchy->mount, strchr(rest, '/')) >= 0;
    }
    return false;
}

static bool process_folder_find(const Hierarchy *hierarchy, pid_t pid, char folder[PATH_MAX]) {
    char process[32];

    snprintf(process, sizeof process, "/proc/%d", pid);
    return folder_find(hierarchy, process, folder);
}

/* Returns the hierarchy that accounts for this process's memory, or NULL. */
static const Hierarchy *own_folder_find(char folder[PATH_MAX]) {
    for (size_t i = 0; i < COUNT_OF(hierarchies); i++)
        if (folder_find(&hierarchies[i], "/proc/self", folder))
            return &hierarchies[i];
    return NULL;
}

static void limiter_consider(Limiter *limiter, const char *folder, const char *name) {
    AUTO(fclose) FILE *file = name ? file_open(folder, name) : NULL;
    uint64_t limit;

    if (number_read(file, &limit) && limit < MIN(limiter->limit, LIMIT_MAX)) {
        limiter->limit = limit;
        snprintf(limiter->folder, PATH_MAX, "%s", folder);
    }
}

static bool limiter_find(Limiter *limiter) {
    char folder[PATH_MAX];
    const Hierarchy *hierarchy = own_folder_find(folder);

    if (!hierarchy)
        return false;
    limiter->hierarchy = hierarchy;
    limiter->limit = UINT64_MAX;
    /* A container may have its own cgroup mounted as the root, so missing folders are no error. */
    for (; strlen(folder) >= strlen(hierarchy->mount); *strrchr(folder, '/') = '\0')
        for (size_t i = 0; i < COUNT_OF(hierarchy->limit_files); i++)
            limiter_consider(limiter, folder, hierarchy->limit_files[i]);
    return limiter->limit != UINT64_MAX;
}

static uint64_t held_bytes(const Limiter *limiter) {
    AUTO(fclose) FILE *file = file_open(limiter->folder, "memory.stat");
    const char *const *names = limiter->hierarchy->held;
    uint64_t held = 0;

    for (char line[128]; file && fgets(line, sizeof line, file);) {
        char *value = line;
        const char *name = strsep(&value, " ");
        for (size_t i = 0; value && i < COUNT_OF(limiter->hierarchy->held) && names[i]; i++)
            if (strcmp(name, names[i]) == 0)
                held += strtoull(value, NULL, 10);
    }
    return held;
}

CgroupMemory cgroup_memory_read(void) {
    Limiter limiter;

    if (!limiter_find(&limiter))
        return (CgroupMemory){UINT64_MAX, UINT64_MAX};

    uint64_t held = held_bytes(&limiter);
    return (CgroupMemory){limiter.limit, limiter.limit - MIN(limiter.limit, held)};
}

bool cgroup_is_shared(void) {
    Limiter limiter;
    uint64_t pid;

    if (!limiter_find(&limiter))
        return false;

    /* An ancestor does not list this process, and so counts as shared. */
    AUTO(fclose) FILE *file = file_open(limiter.folder, "cgroup.procs");
    return !number_read(file, &pid) || pid != (uint64_t)getpid() || number_read(file, &pid);
}

bool cgroup_contains(pid_t pid) {
    char own[PATH_MAX], other[PATH_MAX];
    Limiter limiter;

    /* The path of a process outside our cgroup namespace climbs out of it. */
    if (!limiter_find(&limiter) || !own_folder_find(own) ||
        !process_folder_find(limiter.hierarchy, pid, other) || strstr(other, "/.."))
        return false;

    /* If our folder is missing, it is mounted as the root, which would seem to hold everyone. */
    const char *top = access(own, F_OK) == 0 ? limiter.folder : own;
    size_t length = strlen(top) - (top[strlen(top) - 1] == '/');
    return strncmp(other, top, length) == 0 && (other[length] == '/' || !other[length]);
}

bool cgroup_is_same(pid_t pid) {
    char own[PATH_MAX], other[PATH_MAX];
    const Hierarchy *hierarchy = own_folder_find(own);

    return hierarchy && process_folder_find(hierarchy, pid, other) && strcmp(own, other) == 0;
}
