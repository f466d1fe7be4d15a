#include "daemon/cache/quotas.h"

#include <assert.h>
#include <inttypes.h>

#include "base/quantity.h"
#include "daemon/runtime/allocate.h"

/*
 * Small frames are never refused, so renewals and fetches go on for a uid that is at its limit. The
 * limit on its connections bounds their total.
 */
#define SMALL_FRAME_SIZE (64 * KIB)
#define TURN_NS 5000000

Status quota_enter(Quota **quotas, uid_t uid, uint64_t connection_limit, Quota **out) {
    Quota *quota;

    HASH_FIND(hh, *quotas, &uid, sizeof uid, quota);
    if (quota && quota->connections >= connection_limit)
        return error_set(ONCECACHE_E_LIMIT,
                         "uid %u has its %" PRIu64
                         " connections (limits.connections, or a third of "
                         "the daemon's RLIMIT_NOFILE)",
                         uid, connection_limit);
    if (!quota) {
        quota = NEW(Quota);
        quota->uid = uid;
        HASH_ADD(hh, *quotas, uid, sizeof quota->uid, quota);
    }
    quota->connections++;
    *out = quota;
    return ONCECACHE_OK;
}

void quota_leave(Quota **quotas, Quota *quota) {
    assert(quota->connections > 0);
    if (--quota->connections > 0)
        return;
    assert(quota->bytes == 0 && quota->descriptors == 0 && quota->parked == 0);
    HASH_DELETE(hh, *quotas, quota);
    free(quota);
}

Status quota_charge(Quota *quota, uint64_t size, uint64_t limit) {
    if (size > SMALL_FRAME_SIZE && quota->bytes + size > limit)
        return error_set(ONCECACHE_E_LIMIT,
                         "uid %u would have %s in transit, and limits.bytes is %s", quota->uid,
                         size_readable(quota->bytes + size).text, size_readable(limit).text);
    quota->bytes += size;
    return ONCECACHE_OK;
}

bool quota_has_time(const Quota *quota, uint64_t turn) {
    return quota->turn != turn || quota->turn_ns < TURN_NS;
}

void quota_spend_time(Quota *quota, uint64_t turn, uint64_t ns) {
    quota->turn_ns = (quota->turn == turn ? quota->turn_ns : 0) + ns;
    quota->turn = turn;
}
