/*
 * The result of a fetch that did not hit: a lease, or a pass. Callers handle both in the same way.
 */
#pragma once

#include "base/clock.h"
#include "client/lib/dumps.h"
#include "client/lib/lease_renewer.h"

typedef enum PassReason {
    PASS_NONE, /* a lease */
    PASS_NO_WAIT = PB__PASS__REASON__NO_WAIT,
    PASS_DEADLINE = PB__PASS__REASON__DEADLINE,
    PASS_HOLDER_FAILED = PB__PASS__REASON__HOLDER_FAILED,
    PASS_HOLDERS_DIED = PB__PASS__REASON__HOLDERS_DIED,
    PASS_REJECTED = PB__PASS__REASON__REJECTED,
    PASS_READ_ONLY = PB__PASS__REASON__READ_ONLY,
    /* The library decides on these itself. */
    PASS_WILL_NOT_LOAD,
    PASS_UNAVAILABLE,
} PassReason;

struct oncecache_lease {
    unsigned generation;
    oncecache_client *client;
    oncecache_key *key;
    Stopwatch watch;
    bool ended;

    PassReason reason;
    char message[REMARK_MAX + 1];

    bool held; /* a lease that has not ended: `holder` and `renewer` are in use */
    LeaseHolder holder;
    LeaseRenewer renewer;
    Dumps dumps;
};

/* Each returns LEASE or PASS, and logs what the user should know. The first takes `conn`. */
Status lease_from_grant(oncecache_client *client, const oncecache_key *key, DaemonConn *conn,
                        const Pb__Lease *grant, oncecache_lease **lease);
Status lease_from_pass(oncecache_client *client, const oncecache_key *key, const Pb__Pass *pass,
                       oncecache_lease **lease);
/* For a request whose hits the caller has rejected. */
Status lease_from_failed_loads(oncecache_client *client, const oncecache_key *key,
                               oncecache_lease **lease);
/* An "unavailable" pass, for the error whose message is in error_message(). */
Status lease_from_error(oncecache_client *client, const oncecache_key *key, Status error,
                        oncecache_lease **lease);

/* Names a file that `run --require-hits` has made. Any worker that compiles marks that file. */
#define MISS_FILE_VARIABLE "ONCECACHE_MISS_FILE"
/* Accepts NULL. */
void marker_file_mark(const char *path);
