/*
 * Permission to allocate a large payload under the cgroup's memory limit.
 *
 * Counting the daemon's own payloads would not be enough. A memfd stays charged to the daemon for
 * as long as a worker maps it, and the cgroup may hold a job too. So a claim asks the kernel what
 * is free, less the other claims, whose pages may not be written yet. Without a limit, all succeed.
 *
 * Any thread may call these functions.
 */
#pragma once

#include <stdbool.h>

#include "base/error.h"
#include "daemon/runtime/cgroup.h"

typedef struct MemoryClaim {
    uint64_t size;
    /* Memory is short. Free the payload soon, and do not give a worker a memfd of it to keep. */
    bool tight;
} MemoryClaim;

/* E_LIMIT if that much is not free. */
Status memory_claim(MemoryClaim *claim, uint64_t size);

/* The same, but it waits up to `wait_ms` for memory to be freed, if that could be enough. */
Status memory_claim_waiting(MemoryClaim *claim, uint64_t size, uint64_t wait_ms);

/*
 * The same, for a worker that may be in the daemon's cgroup. If the cgroup is shared it always
 * succeeds, since compiling instead would take the worker more.
 */
Status memory_claim_for_hit(MemoryClaim *claim, uint64_t size, uint64_t wait_ms);

/* Call this once the payload is written. Accepts a claim that is zeroed, or has failed. */
void memory_claim_end(MemoryClaim *claim);

static inline void memory_claim_end_cleanup(MemoryClaim *claim) {
    memory_claim_end(claim);
}

/*
 * Reads the cgroup, and takes the claims that wait off its free memory. Claims only look at the
 * cgroup while the last call of this has found a limit.
 */
CgroupMemory memory_claims_update(void);
/* Whether memory was short at the last claim or update. */
bool memory_claims_are_tight(void);
void memory_claims_set_shared(bool shared);
