/* One key's business with the fleet: what visit it needs next, and what to do with the answer. */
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
    size_t uploading;   /* uploads in flight */
} KeySyncEnv;

typedef struct KeySync {
    Address address;
    KeySyncEnv *env;
    SlotTxn *txn;    /* in flight */
    uint64_t due_at; /* of the next poll or renewal */
    bool dirty;      /* the slot has changed since the last visit began */
    FleetWaiter *waiters;
    char token[WORD_MAX + 1];

    /* Another host's lease. */
    bool blocked; /* this host's waiters are held back for it */
    uint64_t blocked_at, seen_at;
    ObservedLease observed;
    Pb__Holder *remote_holder;

    /* Ours. */
    EntryId lease_token;
    bool holds_lease, resuming;
    bool release_pending; /* on this host, and the fleet has yet to hear */
    unsigned deaths;
    char *failure;

    /* What is owed. */
    bool outbox_counted, upload_pending;
    PendingTombstones tombstones;
    Purge purge;
    FleetWaiter *removal_waiters; /* who wait until those two are delivered */
    EntryId upload_id;
    uint64_t queued_at;
    unsigned upload_failures;

    UT_hash_handle hh;
} KeySync;

/* Starts the visit that is due, if one is. Calls no asker, and does not change the lease table. */
void key_sync_advance(KeySync *key_sync);

/* Applies the result of the transaction in flight, frees it, and starts the next. */
void key_sync_finish(KeySync *key_sync, Status status);

/* Lets all who wait for the fleet go on without it. */
void key_sync_fall_back(KeySync *key_sync, const char *answer);

/* Does so for askers whose visit has waited a whole timeout for a thread. */
void key_sync_expire_waiters(KeySync *key_sync);

/* Our lease is over on this host. */
void key_sync_end_lease(KeySync *key_sync, unsigned deaths, const char *failure);

/* After `offers`, `burials` or `purge` has changed. */
void key_sync_update_pending(KeySync *key_sync);
void key_sync_drop_outbox(KeySync *key_sync);

/* Whether the fleet has yet to hear of an entry that must go. */
static inline bool key_sync_has_tombstones(const KeySync *key_sync) {
    return key_sync->tombstones.count > 0 || key_sync->purge.active;
}

bool key_sync_is_idle(const KeySync *key_sync);
void key_sync_count(const KeySync *key_sync, Counter counter, uint64_t amount);
