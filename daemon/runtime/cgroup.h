/*
 * The memory limit that applies to this process under cgroup v1 or v2. It may be set on any of the
 * cgroup's ancestors, as Slurm and systemd's slices do, and it may change while the daemon runs.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

typedef struct CgroupMemory {
    uint64_t limit; /* the lowest; UINT64_MAX if there is none, or if it cannot be read */
    uint64_t free;  /* the limit, less what the kernel could not reclaim without swap */
} CgroupMemory;

/* Any thread may call these. */
CgroupMemory cgroup_memory_read(void);

/* Whether other processes count against that limit too. */
bool cgroup_is_shared(void);
/* Whether that process does. False if it is hidden from this one. */
bool cgroup_contains(pid_t pid);
/* Whether that process is in the very cgroup of this one, with or without a limit. */
bool cgroup_is_same(pid_t pid);
