#include "daemon/runtime/memory_claim.h"

#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>

#include "base/clock.h"
#include "base/quantity.h"
#include "proto/payload.h"

/* For what no claim covers, such as zstd's buffers and the writer's transaction. */
#define MARGIN_FRACTION 8
#define MARGIN_MAX (256 * MIB)
/* Workers may never let go of a memfd, so this much stays free for serving others with bytes. */
#define TIGHT_FRACTION 3
#define RETRY_MS 10

static atomic_bool is_limited, is_shared, is_tight;
static _Atomic uint64_t granted, waiting;
static pthread_mutex_t granting = PTHREAD_MUTEX_INITIALIZER;

static uint64_t margin_of(CgroupMemory memory) {
    return MIN(memory.limit / MARGIN_FRACTION, MARGIN_MAX);
}

Status memory_claim(MemoryClaim *claim, uint64_t size) {
    *claim = (MemoryClaim){0};
    if (!is_limited || size < PAYLOAD_SHARED_MIN)
        return ONCECACHE_OK;

    pthread_mutex_lock(&granting);
    /* Read before the cgroup, so that a claim that ends in between is not missed by both. */
    uint64_t needed = granted + size;
    CgroupMemory memory = cgroup_memory_read();
    uint64_t left = memory.free - MIN(memory.free, needed);
    bool fits = left >= margin_of(memory), tight = left < memory.limit / TIGHT_FRACTION;
    granted += fits ? size : 0;
    is_tight = tight;
    pthread_mutex_unlock(&granting);

    if (!fits)
        return error_set(ONCECACHE_E_LIMIT,
                         "the daemon's cgroup has too little memory free for %s: its limit is %s",
                         size_readable(size).text, size_readable(memory.limit).text);
    *claim = (MemoryClaim){size, tight};
    return ONCECACHE_OK;
}

/* The lock makes waiters take turns, so that none starves and only one polls the cgroup. */
static Status claim_in_turn(MemoryClaim *claim, uint64_t size, uint64_t wait_ms) {
    static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
    static uint64_t last_granted_at;
    uint64_t began = steady_ms();
    Status status;

    waiting += size;
    pthread_mutex_lock(&turn);
    /* Time spent behind waiters that got their memory does not count. */
    uint64_t until = MAX(began, last_granted_at) + wait_ms;
    while ((status = memory_claim(claim, size)) < 0 && steady_ms() < until)
        poll(NULL, 0, RETRY_MS);
    if (status >= 0)
        last_granted_at = steady_ms();
    pthread_mutex_unlock(&turn);
    waiting -= size;
    return status;
}

Status memory_claim_waiting(MemoryClaim *claim, uint64_t size, uint64_t wait_ms) {
    Failure first;

    if (failure_keep(&first, memory_claim(claim, size)) >= 0 || wait_ms == 0)
        return first.status;

    CgroupMemory memory = cgroup_memory_read();
    return size + margin_of(memory) > memory.limit ? failure_raise(&first)
                                                   : claim_in_turn(claim, size, wait_ms);
}

Status memory_claim_for_hit(MemoryClaim *claim, uint64_t size, uint64_t wait_ms) {
    if (!is_shared)
        return memory_claim_waiting(claim, size, wait_ms);
    (void)memory_claim(claim, size);
    claim->tight = false;
    return ONCECACHE_OK;
}

void memory_claim_end(MemoryClaim *claim) {
    granted -= claim->size;
    claim->size = 0;
}

CgroupMemory memory_claims_update(void) {
    CgroupMemory memory = cgroup_memory_read();
    uint64_t awaited = waiting;

    is_limited = memory.limit != UINT64_MAX;
    is_tight = memory.free < memory.limit / TIGHT_FRACTION;
    memory.free -= MIN(memory.free, awaited);
    return memory;
}

bool memory_claims_are_tight(void) {
    return is_tight;
}

void memory_claims_set_shared(bool shared) {
    is_shared = shared;
}
