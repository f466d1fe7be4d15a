/* What each uid has in use right now. It is charged when taken, and released with its owner. */
#pragma once

#include <sys/types.h>
#include <uthash.h>

#include "base/error.h"

typedef struct Quota {
    uid_t uid;
    uint64_t connections;   /* it exists while there is one */
    uint64_t bytes;         /* in transit */
    uint64_t descriptors;   /* sent and not read */
    uint64_t turn, turn_ns; /* the loop's time that it has had in that turn */
    size_t parked;          /* its connections that wait for another */
    UT_hash_handle hh;
} Quota;

Status quota_enter(Quota **quotas, uid_t uid, uint64_t connection_limit, Quota **quota);
void quota_leave(Quota **quotas, Quota *quota);

Status quota_charge(Quota *quota, uint64_t size, uint64_t limit);

/* However many connections a uid has, it gets only so much of each turn of the loop. */
bool quota_has_time(const Quota *quota, uint64_t turn);
void quota_spend_time(Quota *quota, uint64_t turn, uint64_t ns);
