/* What each uid has in use right now, so that no user can starve the others of the daemon. */
#pragma once

#include <sys/types.h>
#include <uthash.h>

#include "base/error.h"

typedef struct Quota {
    uid_t uid;
    uint64_t connections;   /* the quota exists while this is not 0 */
    uint64_t bytes;         /* of frames that are being received, handled or sent */
    uint64_t descriptors;   /* sent and not read */
    uint64_t turn, turn_ns; /* a turn of the loop, and the time that the uid has had in it */
    size_t parked;          /* its connections that wait for a later turn */
    UT_hash_handle hh;
} Quota;

/* Counts a connection, or fails with LIMIT. quota_leave() frees the quota with its last one. */
Status quota_enter(Quota **quotas, uid_t uid, uint64_t connection_limit, Quota **quota);
void quota_leave(Quota **quotas, Quota *quota);

Status quota_charge(Quota *quota, uint64_t size, uint64_t limit);

/* However many connections a uid has, they share one time slice in each turn of the loop. */
bool quota_has_time(const Quota *quota, uint64_t turn);
void quota_spend_time(Quota *quota, uint64_t turn, uint64_t ns);
