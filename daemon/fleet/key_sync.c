/*
 * Decides what one key needs from the fleet next, and applies the result. Each round has three
 * steps:
 *
 * 1. Plan (plan_next_txn): choose a transaction. In order of priority: the upload that ends our
 *    lease, the release of our lease, a lookup for waiters, another upload, a poll or a renewal,
 *    and tombstones.
 * 2. Run it on an I/O thread (slot_txn.c). It takes a copy of what it needs, so the state here may
 *    change meanwhile.
 * 3. Apply (key_sync_finish): update the lease, clear what was sent from the outbox, put a
 *    downloaded entry in the catalog, and answer the waiters.
 *
 * If a transaction fails, the waiters go on without the fleet, and the outbox is kept for when it
 * is back. A lease that cannot be released expires by itself. An entry is uploaded from the store,
 * so the lease is renewed until the entry is on disk; if it never gets there, the lease is released
 * as failed.
 */
#include "daemon/fleet/key_sync.h"

#include <assert.h>
#include <utlist.h>

#include "base/random.h"
#include "proto/message.h"

/* Uploads at a time; the other I/O threads stay free for lookups and renewals. */
#define UPLOADS_MAX (IO_POOL_SIZE / 3)
/* The lower limit for an upload that ends no lease, so that no other host waits for it. */
#define BACKLOG_UPLOADS_MAX 2
#define UPLOAD_FAILURES_MAX 5
/* How long the lease is kept, and other hosts wait, for an entry to reach this host's disk. */
#define SAVE_WAIT_MAX_MS 60000
#define POLL_MS_MIN 100
#define POLL_MS_MAX 2000

static uint64_t key_sync_now(const KeySync *key_sync) {
    return uv_now(key_sync->env->loop);
}

void key_sync_count(const KeySync *key_sync, Counter counter, uint64_t amount) {
    const FleetHooks *hooks = &key_sync->env->hooks;

    hooks->count(hooks->context, &key_sync->address.space, counter, amount);
}

/* Whether this host has still to delete an entry from the fleet. */
static bool key_sync_has_tombstones(const KeySync *key_sync) {
    return key_sync->tombstones.count > 0 || key_sync->purge.active;
}

void key_sync_update_pending(KeySync *key_sync) {
    bool pending = key_sync->upload_pending || key_sync_has_tombstones(key_sync);

    assert(key_sync->env->outbox_keys >= key_sync->outbox_counted);
    key_sync->env->outbox_keys = key_sync->env->outbox_keys - key_sync->outbox_counted + pending;
    key_sync->outbox_counted = pending;
}

static void key_sync_drop_upload(KeySync *key_sync) {
    key_sync_count(key_sync, COUNTER_FLEET_UPLOADS_DROPPED, key_sync->upload_pending);
    key_sync->upload_pending = false;
    key_sync_update_pending(key_sync);
}

static void removal_waiters_answer(KeySync *key_sync, const char *answer) {
    FleetWaiter *removal_waiters = take(key_sync->removal_waiters), *waiter, *next;

    /* A removal that was reported as failed must not delete an entry that is published later. */
    if (answer && !*key_sync->purge.spared_token)
        key_sync->purge = (Purge){0};
    DL_FOREACH_SAFE (removal_waiters, waiter, next)
        waiter->done(waiter, answer);
}

void key_sync_drop_outbox(KeySync *key_sync) {
    removal_waiters_answer(key_sync, "down");
    key_sync->tombstones.count = 0;
    key_sync->purge = (Purge){0};
    key_sync_drop_upload(key_sync);
}

void key_sync_end_lease(KeySync *key_sync, unsigned deaths, const char *failure) {
    free(key_sync->failure);
    key_sync->failure = failure ? strdup(failure) : NULL;
    key_sync->deaths = deaths;
    key_sync->release_pending = true;
}

/* The worker that compiles here, or NULL. */
static const Claim *local_holder(const KeySync *key_sync) {
    const Claim *holder, *queue;

    leases_find(key_sync->env->leases, &key_sync->address, &holder, &queue);
    return holder;
}

bool key_sync_is_idle(const KeySync *key_sync) {
    const Claim *holder, *queue;

    return !key_sync->txn && !key_sync->waiters && !key_sync->outbox_counted &&
           !key_sync->holds_lease &&
           !leases_find(key_sync->env->leases, &key_sync->address, &holder, &queue);
}

/* ---- Planning ---- */

/* Every transaction carries the pending tombstones, whatever else it is for. */
static SlotTxn *txn_new(KeySync *key_sync, LeaseOp lease_op) {
    SlotTxn *txn = slot_txn_new(key_sync->env->fleet, &key_sync->address, &key_sync->lease_token);
    const Claim *holder = local_holder(key_sync);

    txn->request.lease_op = lease_op;
    txn->request.tombstones = key_sync->tombstones;
    txn->request.purge = key_sync->purge;
    txn->observed = key_sync->observed;
    memcpy(txn->token, key_sync->token, sizeof txn->token);
    if (holder) {
        txn->request.holder.pid = key_sync->env->hooks.pid_of(holder);
        txn->request.holder.for_ms = key_sync_now(key_sync) - holder->since;
    }
    return txn;
}

/* A read-only host can only wait for a lease, and without conditional writes there are none. */
static LeaseOp lease_op_for_miss(const KeySync *key_sync) {
    const Fleet *fleet = key_sync->env->fleet;
    return fleet_can_hold_leases(fleet) ? LEASE_OP_ACQUIRE
           : fleet->conditional         ? LEASE_OP_WAIT
                                        : LEASE_OP_NONE;
}

/* One lookup for all waiters, with the token of the first that wants the lease. */
static SlotTxn *plan_lookup(KeySync *key_sync) {
    const FleetWaiter *waiter, *leader = NULL;
    SlotTxn *txn = txn_new(key_sync, LEASE_OP_NONE);

    DL_FOREACH (key_sync->waiters, waiter) {
        leader = !leader && waiter->wants_lease ? waiter : leader;
        txn->wants_attachments |= waiter->wants_attachments;
        txn->refreshes |= waiter->refreshes;
    }
    snprintf(txn->token, sizeof txn->token, "%s", (leader ? leader : key_sync->waiters)->token);
    txn->request.wants_entry = true;
    if (leader) {
        /* Later polls and renewals use this worker's token. */
        memcpy(key_sync->token, txn->token, sizeof key_sync->token);
        txn->request.lease_op = lease_op_for_miss(key_sync);
        txn->request.holder.pid = leader->pid;
    }
    return txn;
}

static SlotTxn *plan_release(KeySync *key_sync) {
    SlotTxn *txn = txn_new(key_sync, LEASE_OP_RELEASE);

    txn->request.deaths = key_sync->deaths;
    if (key_sync->failure) {
        snprintf(txn->failure, sizeof txn->failure, "%s", key_sync->failure);
        txn->request.failure = txn->failure;
    }
    return txn;
}

/*
 * An upload sends the compressed streams from the store, so it must wait for the write. An entry
 * that has left the overlay counts as ON_DISK: the transaction finds out whether it is there.
 */
static Durability upload_durability(const KeySync *key_sync) {
    const Entry *entry = catalog_overlay(key_sync->env->catalog, &key_sync->address);
    bool same = entry && entry->info &&
                memcmp(entry->info->id.data, key_sync->upload_id.bytes, ONCECACHE_ID_SIZE) == 0;

    return same ? entry->durability : ON_DISK;
}

/* Whether the pending upload can start now, or is likely to soon. */
static bool upload_is_expected(const KeySync *key_sync) {
    Durability durability = upload_durability(key_sync);

    return key_sync->upload_pending &&
           (durability == ON_DISK ||
            (durability == QUEUED &&
             key_sync_now(key_sync) < key_sync->queued_at + SAVE_WAIT_MAX_MS));
}

static SlotTxn *plan_upload(KeySync *key_sync) {
    if (upload_durability(key_sync) == ON_DISK &&
        key_sync->env->uploading < (key_sync->holds_lease ? UPLOADS_MAX : BACKLOG_UPLOADS_MAX)) {
        SlotTxn *txn = txn_new(key_sync, key_sync->holds_lease ? LEASE_OP_RELEASE : LEASE_OP_NONE);
        txn->is_upload = true;
        txn->upload_id = key_sync->upload_id;
        return txn;
    }
    if (!key_sync->holds_lease)
        return NULL;
    if (upload_is_expected(key_sync))
        return key_sync_now(key_sync) >= key_sync->due_at ? txn_new(key_sync, LEASE_OP_RENEW)
                                                          : NULL;
    key_sync_end_lease(key_sync, 0, "its entry could not be written to that host's disk");
    return plan_release(key_sync);
}

static SlotTxn *plan_poll_or_renewal(KeySync *key_sync) {
    bool compiling = local_holder(key_sync) != NULL;

    if (!(key_sync->dirty && !key_sync->holds_lease) && key_sync_now(key_sync) < key_sync->due_at)
        return NULL;
    if (compiling ? !fleet_can_hold_leases(key_sync->env->fleet) : !key_sync->blocked)
        return NULL;

    SlotTxn *txn = txn_new(key_sync, !compiling           ? lease_op_for_miss(key_sync)
                                     : key_sync->resuming ? LEASE_OP_RESUME
                                                          : LEASE_OP_RENEW);
    /* After a restart, nobody knows which token the compile is for. */
    txn->request.wants_entry = !key_sync->resuming;
    return txn;
}

static SlotTxn *plan_next_txn(KeySync *key_sync) {
    SlotTxn *txn = NULL;

    if (key_sync->upload_pending && (key_sync->holds_lease || !key_sync->waiters))
        txn = plan_upload(key_sync);
    if (txn || (key_sync->upload_pending && key_sync->holds_lease))
        return txn;
    if (key_sync->holds_lease && (key_sync->release_pending || !local_holder(key_sync)))
        /* At shutdown the lease stays, for the worker to resume after the restart. */
        return key_sync->env->stopping ? NULL : plan_release(key_sync);
    if (key_sync->waiters)
        return plan_lookup(key_sync);
    txn = plan_poll_or_renewal(key_sync);
    /* Tombstones wait for an expected upload, so that no other host misses in between. */
    bool sends_tombstones = key_sync_has_tombstones(key_sync) && !upload_is_expected(key_sync) &&
                            !key_sync->env->fleet->settings.read_only;
    return !txn && sends_tombstones ? txn_new(key_sync, LEASE_OP_NONE) : txn;
}

void key_sync_advance(KeySync *key_sync) {
    if (key_sync->txn || !fleet_is_up(key_sync->env->fleet))
        return;
    SlotTxn *txn = key_sync->txn = plan_next_txn(key_sync);
    if (!txn)
        return;
    assert(!txn->is_upload || !key_sync->env->fleet->settings.read_only);
    txn->io_job.done = key_sync->env->on_txn_done;
    txn->io_job.urgent = key_sync->holds_lease;
    key_sync->env->uploading += txn->is_upload;
    key_sync->dirty = false;
    fleet_send(key_sync->env->fleet, &txn->io_job);
}

/* ---- Applying results ---- */

/*
 * Answers the waiters whose question `txn` covered, or all of them if it is NULL. A waiter that
 * came later and wants more (the lease, attachments, another token) stays for the next transaction.
 */
static void waiters_answer(KeySync *key_sync, const SlotTxn *txn, const char *answer) {
    FleetWaiter *waiters = take(key_sync->waiters), *waiter, *next;
    bool about_lease = txn && txn->request.lease_op != LEASE_OP_NONE;

    DL_FOREACH_SAFE (waiters, waiter, next) {
        bool covered = !txn || (txn->request.wants_entry &&
                                (about_lease || strcmp(waiter->token, txn->token) == 0) &&
                                (about_lease || !waiter->wants_lease ||
                                 lease_op_for_miss(key_sync) == LEASE_OP_NONE) &&
                                (txn->wants_attachments || !waiter->wants_attachments) &&
                                (txn->refreshes || !waiter->refreshes));
        if (covered)
            waiter->done(waiter, answer);
        else
            DL_APPEND(key_sync->waiters, waiter);
    }
}

static void key_sync_unblock(KeySync *key_sync) {
    if (!key_sync->blocked)
        return;
    key_sync->blocked = false;
    leases_unblock(key_sync->env->leases, &key_sync->address, key_sync_now(key_sync));
}

void key_sync_fall_back(KeySync *key_sync, const char *answer) {
    key_sync_unblock(key_sync);
    waiters_answer(key_sync, NULL, answer);
    removal_waiters_answer(key_sync, answer);
}

void key_sync_expire_waiters(KeySync *key_sync) {
    bool late = key_sync->waiters &&
                key_sync_now(key_sync) >=
                    key_sync->waiters->since + key_sync->env->fleet->settings.timeout_ms;

    if (!late || !key_sync->txn || key_sync->txn->io_job.task.started)
        return;
    key_sync_count(key_sync, COUNTER_FLEET_SKIPS, 1);
    waiters_answer(key_sync, NULL, "busy");
}

/* Whether the downloaded entry may go into the catalog, in place of `local` if that is not NULL. */
static bool download_is_acceptable(const KeySync *key_sync, const SlotTxn *txn,
                                   const Entry *local) {
    const Entry *entry = txn->entry;

    assert(entry);
    if (tombstones_contain(&key_sync->tombstones, entry->info->id) ||
        (key_sync->purge.active && !purge_spares(&key_sync->purge, entry->info)))
        return false;
    if (!local)
        return !txn->is_upload;
    /* The same entry is only worth inserting again if it now comes with its attachments. */
    if (bytes_equal(local->info->id, entry->info->id))
        return entry->attached && local->info->fleet_attachments > 0;
    /* Our upload lost. Take the winner, unless a newer entry was published here since. */
    if (txn->is_upload)
        return bytes_equal(local->info->id, bytes_view(txn->upload_id.bytes, ONCECACHE_ID_SIZE));
    /* Attachments belong to the fleet's entry, so downloading them also replaces ours. */
    return txn->refreshes || !entry_suits_token(local, txn->token) ||
           (entry->attached && local->info->fleet_attachments > 0);
}

static void apply_found(KeySync *key_sync, const SlotTxn *txn, const Entry *local) {
    const KeySyncEnv *env = key_sync->env;
    bool backlogged = memory_lru_is_backlogged(&env->catalog->memory);
    bool accepted = download_is_acceptable(key_sync, txn, local);

    if (accepted) {
        txn->entry->hides_record = local != NULL;
        catalog_insert(env->catalog, txn->entry);
        key_sync_count(key_sync, COUNTER_FLEET_HITS, !txn->is_upload && !txn->entry->attached);
    }
    /*
     * Workers in the lease table look the key up again. A local compile loses its lease only to an
     * entry that suits its token.
     */
    if (key_sync->blocked || (accepted && entry_suits_token(txn->entry, key_sync->token)))
        leases_published(env->leases, &key_sync->address);
    waiters_answer(key_sync, txn, NULL);
    /* If the disk is behind, skip the write: the entry can be downloaded again. */
    if (accepted && backlogged)
        catalog_cancel_write(env->catalog, txn->entry);
}

/*
 * With a subscriber, polls only catch a lost notification or a dead holder, so they are slow.
 * Without one they start fast, and slow down as the wait grows.
 */
static uint64_t poll_interval(const KeySync *key_sync) {
    uint64_t slowest = MAX(key_sync->remote_holder->ttl_ms / 4, POLL_MS_MIN);

    if (key_sync->env->fleet->subscriber)
        return slowest;
    return MIN(POLL_MS_MIN + (key_sync_now(key_sync) - key_sync->blocked_at) / 8,
               MIN(slowest, POLL_MS_MAX));
}

/* Another host holds the lease. Local workers wait for it, unless one already compiles. */
static void apply_busy(KeySync *key_sync, SlotTxn *txn) {
    assert(txn->holder);
    message_free(key_sync->remote_holder);
    key_sync->remote_holder = take(txn->holder);
    key_sync->seen_at = key_sync_now(key_sync);
    if (!key_sync->blocked && !local_holder(key_sync) && key_sync->waiters) {
        key_sync->blocked = true;
        key_sync->blocked_at = key_sync->seen_at;
        key_sync_count(key_sync, COUNTER_FLEET_WAITS, 1);
        leases_block(key_sync->env->leases, &key_sync->address);
    }
    key_sync->due_at =
        key_sync->seen_at + interval_jittered(key_sync->blocked
                                                  ? poll_interval(key_sync)
                                                  : key_sync->env->fleet->lease_ttl_ms / 3);
    waiters_answer(key_sync, txn, "compiling");
}

static void apply_outcome(KeySync *key_sync, SlotTxn *txn, const Entry *local) {
    const char *answer = txn->refused ? "refused" : txn->incomplete ? "incomplete" : "absent";
    bool waiters_pass = txn->outcome == OUTCOME_FAILED || txn->outcome == OUTCOME_DIED;

    if (txn->outcome == OUTCOME_FOUND) {
        apply_found(key_sync, txn, local);
    } else if (txn->outcome == OUTCOME_BUSY) {
        apply_busy(key_sync, txn);
    } else if (txn->request.wants_entry) {
        key_sync_count(key_sync, COUNTER_FLEET_MISSES, key_sync->waiters != NULL);
        if (waiters_pass && key_sync->blocked)
            leases_pass_all(key_sync->env->leases, &key_sync->address, txn->message);
        if (txn->request.lease_op != LEASE_OP_NONE || lease_op_for_miss(key_sync) == LEASE_OP_NONE)
            key_sync_unblock(key_sync);
        /* A lookup that has just come did not wait for the failed lease, so it asks again. */
        if (!waiters_pass)
            waiters_answer(key_sync, txn, answer);
    }
}

/* Clears what `txn` has sent from the outbox. What was queued while it ran stays. */
static void outbox_acknowledge(KeySync *key_sync, const SlotTxn *txn, const Entry *local) {
    PendingTombstones left = {.count = 0};

    for (size_t i = 0; i < key_sync->tombstones.count; i++)
        if (!tombstones_contain(&txn->request.tombstones,
                                bytes_view(&key_sync->tombstones.ids[i], ONCECACHE_ID_SIZE)))
            tombstones_add(&left, key_sync->tombstones.ids[i].bytes);
    /* A read-only host keeps its tombstones, so that it does not download those entries again. */
    if (!txn->fleet->settings.read_only)
        key_sync->tombstones = left;
    if (txn->request.purge.active &&
        strcmp(txn->request.purge.spared_token, key_sync->purge.spared_token) == 0)
        key_sync->purge = (Purge){0};
    if (txn->is_upload && memcmp(&txn->upload_id, &key_sync->upload_id, sizeof(EntryId)) == 0)
        key_sync->upload_pending = false;
    if (txn->is_upload && *txn->space.name)
        key_sync_count(key_sync,
                       txn->outcome == OUTCOME_STORED ? COUNTER_FLEET_UPLOADS
                       : txn->upload_gone             ? COUNTER_FLEET_UPLOADS_DROPPED
                                                      : COUNTER_FLEET_UPLOADS_LOST,
                       1);
    /* The entry that this host tried to upload has been replaced or rejected elsewhere. */
    if (txn->outcome == OUTCOME_TOMBSTONED && local &&
        memcmp(local->info->id.data, txn->upload_id.bytes, ONCECACHE_ID_SIZE) == 0)
        catalog_remove(key_sync->env->catalog, &key_sync->address);
    key_sync_update_pending(key_sync);
    if (!key_sync_has_tombstones(key_sync))
        removal_waiters_answer(key_sync, NULL);
}

/* `reached` says that the transaction succeeded, so that its outcome is valid. */
static void update_lease_state(KeySync *key_sync, const SlotTxn *txn, bool reached) {
    LeaseOp lease_op = txn->request.lease_op;

    if (lease_op == LEASE_OP_NONE && !txn->is_upload)
        return;
    /* A failed release is not tried again: the lease expires. */
    key_sync->holds_lease =
        reached ? txn->outcome == OUTCOME_HELD
                : key_sync->holds_lease && lease_op != LEASE_OP_RELEASE && !txn->is_upload;
    key_sync->resuming &= !reached || lease_op != LEASE_OP_RESUME || txn->outcome == OUTCOME_HELD;
    key_sync->observed = txn->outcome == OUTCOME_BUSY ? txn->observed : (ObservedLease){0};
    key_sync->due_at = key_sync_now(key_sync) + key_sync->env->fleet->lease_ttl_ms / 3;
    if (key_sync->holds_lease)
        return;
    key_sync_end_lease(key_sync, 0, NULL);
    key_sync->release_pending = false;
    if (lease_op == LEASE_OP_RELEASE)
        (void)random_fill(&key_sync->lease_token, sizeof key_sync->lease_token);
}

/*
 * Waiters look the key up again when they are answered. That must not wait for the disk: a lease
 * from the fleet is released if no worker has taken it by the end of key_sync_finish().
 */
bool key_sync_needs_local(const KeySync *key_sync) {
    return key_sync->waiters || key_sync->txn->outcome == OUTCOME_FOUND ||
           key_sync->txn->outcome == OUTCOME_TOMBSTONED;
}

void key_sync_finish(KeySync *key_sync, Status status, const Entry *local) {
    AUTO(slot_txn_free) SlotTxn *txn = key_sync->txn;

    assert(txn && key_sync->env->uploading >= txn->is_upload);
    key_sync->env->uploading -= txn->is_upload;
    key_sync_count(key_sync, COUNTER_FLEET_REFUSED, txn->refused);
    key_sync_count(key_sync, COUNTER_FLEET_INCOMPLETE, txn->incomplete);
    key_sync_count(key_sync, COUNTER_FLEET_BYTES_IN, txn->bytes_in);
    key_sync_count(key_sync, COUNTER_FLEET_BYTES_OUT, txn->bytes_out);
    update_lease_state(key_sync, txn, status >= 0);
    if (status >= 0)
        outbox_acknowledge(key_sync, txn, local);
    else if (txn->bytes_out > 0 && ++key_sync->upload_failures == UPLOAD_FAILURES_MAX)
        key_sync_drop_upload(key_sync);

    if (status < 0 || !fleet_is_up(key_sync->env->fleet))
        key_sync_fall_back(key_sync, "down");
    else if (!*txn->space.name)
        key_sync_fall_back(key_sync, "unshared");
    else
        apply_outcome(key_sync, txn, local);
    /* Cleared last, so that a waiter that asks again cannot start a transaction above. */
    key_sync->txn = NULL;
    key_sync_advance(key_sync);
}
