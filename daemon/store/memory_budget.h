/*
 * How much memory the entries may take: memory.max_size, or less if the host's memory, the
 * daemon's address-space limit or its cgroup calls for that.
 *
 * A daemon that a job has started is in that job's cgroup, so whatever it keeps, the job cannot
 * use. There it keeps little for long, and gives way as the job grows.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct MemoryBudget {
    uint64_t max_size; /* what may stay in memory while no entry is used */
    uint64_t room;     /* what may be there now, whatever memory.max_size is */

    uint64_t setting, cgroup_limit, cgroup_free;
    bool shared;              /* other processes are under the cgroup's limit too */
    bool worker_seen;         /* one of them has asked for an entry since the last check */
    unsigned contrary_checks; /* how many checks in a row have found otherwise */
} MemoryBudget;

/* `used` is what the entries take now. Logs each change of a limit that cuts memory.max_size. */
void memory_budget_update(MemoryBudget *budget, uint64_t setting, uint64_t used);

/* How soon to update again, so that the entries are gone before a growing job needs their room. */
uint64_t memory_budget_check_ms(const MemoryBudget *budget, uint64_t used);
