/* A turn to compile: a lease that is held, or a pass. Callers treat both alike. */
#pragma once

#include "client/lib/dumps.h"
#include "client/lib/handles.h"
#include "client/lib/lease_renewer.h"

typedef enum PassReason {
    PASS_NONE, /* a lease */
    PASS_NO_WAIT,
    PASS_DEADLINE,
    PASS_HOLDER_FAILED,
    PASS_HOLDERS_DIED,
    PASS_REJECTED,
    PASS_READ_ONLY,
    PASS_WILL_NOT_LOAD,
    PASS_UNAVAILABLE,
} PassReason;

struct oncecache_lease {
    unsigned generation;
    oncecache_client *client;
    oncecache_key *key;
    uint64_t began_ns;
    bool ended;

    PassReason reason;
    char message[REMARK_MAX + 1];

    bool held; /* the rest is in use */
    LeaseHolder holder;
    LeaseRenewer renewer;
    Dumps dumps;
};

/* Each gives LEASE or PASS, and says in the log what the user should know. */
Status lease_from_grant(oncecache_client *client, const oncecache_key *key, DaemonConn *conn,
                        const Pb__Lease *grant, oncecache_lease **lease);
Status lease_from_pass(oncecache_client *client, const oncecache_key *key, const Pb__Pass *pass,
                       oncecache_lease **lease);
/* For a request whose hits the caller has rejected. */
Status lease_from_failed_loads(oncecache_client *client, const oncecache_key *key,
                               oncecache_lease **lease);
/* For the error that has just happened. */
Status lease_from_error(oncecache_client *client, const oncecache_key *key, Status error,
                        oncecache_lease **lease);

/* Names a file that `run --require-hits` has made, to be marked by any worker that compiles. */
#define MISS_FILE_VARIABLE "ONCECACHE_MISS_FILE"
/* Accepts NULL. */
void miss_file_mark(const char *path);
