#include "daemon/store/memory_budget.h"

#include <unistd.h>

#include "base/files.h"
#include "base/quantity.h"
#include "daemon/runtime/log.h"
#include "daemon/runtime/memory_claim.h"

/* The entries' share of each limit. */
#define HOST_FRACTION 2
/* The store's map takes a quarter, and twice that while it is reopened. */
#define ADDRESS_SPACE_FRACTION 8
#define OWN_CGROUP_FRACTION 3
#define SHARED_CGROUP_FRACTION 4
#define SHARED_CGROUP_IDLE_FRACTION 16

/* About the fastest that a job takes memory, with several threads. */
#define GROWTH_PER_MS (16 * MIB)
#define CHECK_MS_MIN 2
/* Less than this share of a cgroup is not worth a frequent check. */
#define NEGLIGIBLE_FRACTION 64
#define LIMITED_CHECK_MS 200
#define UNLIMITED_CHECK_MS 2000
#define SHARING_CHECKS 10

typedef struct Ceiling {
    uint64_t size, limit;
    const char *cause;
} Ceiling;

static void ceiling_lower(Ceiling *ceiling, uint64_t limit, unsigned fraction, const char *cause) {
    if (limit / fraction < ceiling->size)
        *ceiling = (Ceiling){limit / fraction, limit, cause};
}

static Ceiling ceiling_find(const MemoryBudget *budget, unsigned shared_fraction) {
    uint64_t host = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    Ceiling ceiling = {.size = UINT64_MAX};

    ceiling_lower(&ceiling, host, HOST_FRACTION, "the host's memory");
    ceiling_lower(&ceiling, address_space_limit(), ADDRESS_SPACE_FRACTION,
                  "the address-space limit (ulimit -v)");
    if (budget->shared)
        ceiling_lower(&ceiling, budget->cgroup_limit, shared_fraction,
                      "the memory limit of the cgroup, which other processes share,");
    else
        ceiling_lower(&ceiling, budget->cgroup_limit, OWN_CGROUP_FRACTION,
                      "the memory limit of the daemon's cgroup");
    return ceiling;
}

/* Returns true if `shared` has changed. A health probe or a reload command passes too quickly. */
static bool sharing_update(MemoryBudget *budget, bool at_once) {
    bool shared = budget->worker_seen || cgroup_is_shared();

    at_once |= budget->worker_seen;
    budget->worker_seen = false;
    budget->contrary_checks = shared == budget->shared ? 0 : budget->contrary_checks + 1;
    if (budget->contrary_checks < (at_once ? 1 : SHARING_CHECKS))
        return false;
    budget->shared = shared;
    budget->contrary_checks = 0;
    memory_claims_set_shared(shared);
    return true;
}

void memory_budget_update(MemoryBudget *budget, uint64_t setting, uint64_t used) {
    CgroupMemory cgroup = memory_claims_update();
    bool new_limit = cgroup.limit != budget->cgroup_limit;
    bool changed = new_limit || setting != budget->setting;

    if (cgroup.limit != UINT64_MAX)
        changed |= sharing_update(budget, new_limit);
    budget->setting = setting;
    budget->cgroup_limit = cgroup.limit;
    budget->cgroup_free = cgroup.free;

    /* The entries never take more of the cgroup than they leave free. */
    uint64_t active = ceiling_find(budget, SHARED_CGROUP_FRACTION).size;
    budget->room = MIN(active, cgroup.free / 2 + used / 2);

    Ceiling idle = ceiling_find(budget, SHARED_CGROUP_IDLE_FRACTION);
    budget->max_size = MIN(setting, idle.size);
    if (changed && idle.size < setting)
        log_info("memory.max_size is cut to %s, as %s is %s", size_readable(idle.size).text,
                 idle.cause, size_readable(idle.limit).text);
}

uint64_t memory_budget_check_ms(const MemoryBudget *budget, uint64_t used) {
    if (budget->cgroup_limit == UINT64_MAX)
        return UNLIMITED_CHECK_MS;
    if (!budget->shared || used < budget->cgroup_limit / NEGLIGIBLE_FRACTION)
        return LIMITED_CHECK_MS;
    return MIN(MAX(budget->cgroup_free / GROWTH_PER_MS, CHECK_MS_MIN), LIMITED_CHECK_MS);
}
