/*
 * One key's replication state: who waits for the fleet, who holds its lease, and what this host has
 * still to send. Only the replicator uses it.
 */
#pragma once

#include "daemon/fleet/slot_txn.h"
#include "daemon/store/catalog.h"

/* What all KeySyncs share. */
typedef struct KeySyncEnv {
    uv_loop_t *loop;
    Fleet *fleet;
    Catalog *catalog;
    LeaseTable *leases;
    FleetHooks hooks;
    /* Gets each finished transaction, and must pass it to key_sync_finish(). */
    void (*on_txn_done)(IoJob *io_job, Status status);
    bool stopping;
    size_t outbox_keys; /* keys with an upload or a tombstone to deliver */
    size_t finding;     /* finished transactions that wait for the catalog */
    size_t uploading;   /* uploads in flight */
} KeySyncEnv;

typedef struct KeySync {
    Address address;
    KeySyncEnv *env;
    SlotTxn *txn;             /* the transaction in flight, or NULL */
    Waiter find;              /* for this host's own entry, once `txn` has succeeded */
    uint64_t due_at;          /* time of the next poll or renewal */
    bool dirty;               /* the slot has changed since the last transaction began */
    FleetWaiter *waiters;     /* lookups that have no answer yet, oldest first */
    char token[WORD_MAX + 1]; /* the `run --recompile` token of the worker that wants the lease */

    /* Another host's lease. */
    bool blocked; /* local workers wait for it in the lease table */
    uint64_t blocked_at;
    ObservedLease observed;
    Pb__Holder *remote_holder; /* as it was read at `seen_at` */
    uint64_t seen_at;

    /* This host's lease. */
    EntryId lease_token; /* random; replaced after each release */
    bool holds_lease;
    bool resuming;        /* take over the lease that this daemon held before its restart */
    bool release_pending; /* the local lease has ended, as `deaths` and `failure` say */
    unsigned deaths;
    char *failure;

    /* The outbox: what this host has still to send. */
    bool upload_pending;
    EntryId upload_id;
    unsigned upload_failures;
    PendingTombstones tombstones;
    Purge purge;
    FleetWaiter *removal_waiters; /* answered once `tombstones` and `purge` are sent */
    uint64_t queued_at;           /* time of the latest addition */
    bool outbox_counted;          /* this key is counted in `env->outbox_keys` */

    UT_hash_handle hh;
} KeySync;

/*
 * Starts the next transaction, if one is due and none is in flight. It calls no waiter and does not
 * change the lease table, so the table's callbacks may call it.
 */
void key_sync_advance(KeySync *key_sync);

/* Whether applying the transaction in flight, which has succeeded, depends on this host's entry. */
bool key_sync_needs_local(const KeySync *key_sync);

/*
 * Applies the result of the transaction in flight, frees it, and starts the next. `local` is this
 * host's entry, or NULL if there is none or it is not needed.
 */
void key_sync_finish(KeySync *key_sync, Status status, const Entry *local);

/* Lets every request that waits for the fleet go on without it. */
void key_sync_fall_back(KeySync *key_sync, const char *answer);

/* Answers "busy" to lookups whose transaction has waited a whole fleet.timeout for a thread. */
void key_sync_expire_waiters(KeySync *key_sync);

/* Records how the local lease ended, for the transaction that releases the fleet's lease. */
void key_sync_end_lease(KeySync *key_sync, unsigned deaths, const char *failure);

/* Call this after changing `upload_pending`, `tombstones` or `purge`. */
void key_sync_update_pending(KeySync *key_sync);
void key_sync_drop_outbox(KeySync *key_sync);

/* Whether nothing is left to do, so that it can be freed. */
bool key_sync_is_idle(const KeySync *key_sync);
void key_sync_count(const KeySync *key_sync, Counter counter, uint64_t amount);
