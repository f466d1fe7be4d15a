/*
 * Keeps the table of KeySyncs. One is created when a key first involves the fleet, and freed by the
 * timer once it is idle. The timer also starts polls and renewals that are due, and times waiters
 * out.
 *
 * While the fleet is down, uploads and tombstones stay queued in their KeySyncs (the "outbox"). The
 * outbox is only in memory, and is bounded in size and age. Dropping an upload costs another host a
 * compile. Dropping a tombstone leaves the old entry in the fleet.
 */
#include "daemon/fleet/replicator.h"

#include <assert.h>
#include <utlist.h>

#include "base/random.h"
#include "daemon/fleet/key_sync.h"
#include "daemon/runtime/allocate.h"
#include "proto/message.h"

#define TICK_MS 50
/* Bounds on what is queued for a fleet that is down. */
#define OUTBOX_KEYS_MAX 10000
#define OUTBOX_AGE_MAX_MS (UINT64_C(24) * 3600 * 1000)
#define DRAIN_MS 10000

static KeySync *key_sync_find(const Replicator *replicator, const Address *address) {
    KeySync *key_sync;
    HASH_FIND(hh, replicator->table, address, sizeof *address, key_sync);
    return key_sync;
}

static void key_sync_free(Replicator *replicator, KeySync *key_sync) {
    assert(!key_sync->txn && !key_sync->waiters && !key_sync->removal_waiters);
    HASH_DELETE(hh, replicator->table, key_sync);
    message_free(key_sync->remote_holder);
    free(key_sync->failure);
    free(key_sync);
}

static void on_tick(uv_timer_t *timer) {
    Replicator *replicator = CONTAINER_OF(timer, Replicator, tick);
    KeySync *key_sync, *next;

    HASH_ITER (hh, replicator->table, key_sync, next) {
        if (key_sync->outbox_counted && !key_sync->txn &&
            uv_now(timer->loop) > key_sync->queued_at + OUTBOX_AGE_MAX_MS)
            key_sync_drop_outbox(key_sync);
        key_sync_expire_waiters(key_sync);
        key_sync_advance(key_sync);
        if (key_sync_is_idle(key_sync))
            key_sync_free(replicator, key_sync);
    }
    if (!replicator->table)
        uv_timer_stop(timer);
}

static KeySync *key_sync_get(Replicator *replicator, const Address *address) {
    KeySync *key_sync = key_sync_find(replicator, address);

    if (key_sync)
        return key_sync;
    key_sync = NEW(KeySync);
    *key_sync = (KeySync){.address = *address, .env = replicator->env};
    /* If this fails the token is zero, and at worst two hosts compile the same key. */
    (void)random_fill(&key_sync->lease_token, sizeof key_sync->lease_token);
    HASH_ADD(hh, replicator->table, address, sizeof key_sync->address, key_sync);
    if (!uv_is_active((uv_handle_t *)&replicator->tick))
        uv_timer_start(&replicator->tick, on_tick, TICK_MS, TICK_MS);
    return key_sync;
}

/* Starts the next upload that waits for its turn. */
static void start_next_upload(Replicator *replicator) {
    size_t before = replicator->env->uploading;

    for (KeySync *key_sync = replicator->table; key_sync && replicator->env->uploading == before;
         key_sync = key_sync->hh.next)
        if (key_sync->upload_pending)
            key_sync_advance(key_sync);
}

static void txn_finish(KeySync *key_sync, Status status, const Entry *local) {
    Replicator *replicator = key_sync->txn->fleet->observer.context;
    bool was_upload = key_sync->txn->is_upload;

    key_sync_finish(key_sync, status, local);
    if (was_upload)
        start_next_upload(replicator);
}

static void on_local_found(Waiter *waiter, Entry *local, Status status) {
    KeySync *key_sync = CONTAINER_OF(waiter, KeySync, find);

    key_sync->env->finding--;
    txn_finish(key_sync, MIN(status, ONCECACHE_OK), local);
}

static void on_txn_done(IoJob *io_job, Status status) {
    const SlotTxn *txn = CONTAINER_OF(io_job, SlotTxn, io_job);
    KeySync *key_sync = key_sync_find(txn->fleet->observer.context, &txn->address);

    assert(key_sync && key_sync->txn == txn);
    if (status < 0 || !key_sync_needs_local(key_sync)) {
        txn_finish(key_sync, status, NULL);
    } else if (txn->fleet->engine.stopping) {
        /* The fleet would be closed before the catalog answers. */
        txn_finish(key_sync, STATUS_LOCAL_FAULT, NULL);
    } else {
        key_sync->env->finding++;
        key_sync->find.done = on_local_found;
        catalog_find(key_sync->env->catalog, &key_sync->address, &key_sync->find);
    }
}

/* The fleet has gone down or come back. Either way, every poll and renewal is due now. */
static void on_breaker(void *context) {
    Replicator *replicator = context;

    for (KeySync *key_sync = replicator->table; key_sync; key_sync = key_sync->hh.next) {
        key_sync->due_at = 0;
        if (!fleet_is_up(replicator->fleet))
            key_sync_fall_back(key_sync, "down");
    }
}

/* Another host has written a slot. A NULL `digest` stands for all keys. */
static void on_change(void *context, const uint8_t digest[DIGEST_SIZE]) {
    Replicator *replicator = context;

    for (KeySync *key_sync = replicator->table; key_sync; key_sync = key_sync->hh.next) {
        if (digest && memcmp(key_sync->address.digest, digest, DIGEST_SIZE) != 0)
            continue;
        key_sync->dirty = true;
        key_sync_advance(key_sync);
    }
}

Status replicator_open(Replicator *replicator, uv_loop_t *loop, const Settings *settings,
                       Catalog *catalog, LeaseTable *leases, FleetHooks hooks) {
    *replicator = (Replicator){0};
    TRY(fleet_open(loop, settings, catalog->database,
                   (FleetObserver){on_breaker, on_change, replicator}, &replicator->fleet));
    if (!replicator->fleet)
        return ONCECACHE_OK;
    replicator->env = NEW(KeySyncEnv);
    *replicator->env = (KeySyncEnv){.loop = loop,
                                    .fleet = replicator->fleet,
                                    .catalog = catalog,
                                    .leases = leases,
                                    .hooks = hooks,
                                    .on_txn_done = on_txn_done};
    uv_timer_init(loop, &replicator->tick);
    return ONCECACHE_OK;
}

void replicator_stop(Replicator *replicator) {
    if (replicator->fleet)
        replicator->env->stopping = true;
}

size_t replicator_pending_count(const Replicator *replicator) {
    return replicator->fleet->settings.read_only ? 0 : replicator->env->outbox_keys;
}

void replicator_drain(Replicator *replicator) {
    if (!replicator->fleet)
        return;

    uv_loop_t *loop = replicator->env->loop;
    uint64_t began = uv_now(loop);
    while (replicator_pending_count(replicator) + replicator->routines > 0 &&
           fleet_is_up(replicator->fleet) &&
           replicator->drained_ms + uv_now(loop) - began < DRAIN_MS)
        uv_run(loop, UV_RUN_ONCE);
    replicator->drained_ms += uv_now(loop) - began;
}

void replicator_close(Replicator *replicator) {
    if (!replicator->fleet)
        return;
    replicator_drain(replicator);
    if (replicator_pending_count(replicator) > 0)
        log_warning("the fleet has not got %zu entries or tombstones of this host's",
                    replicator->env->outbox_keys);
    replicator->fleet->engine.stopping = true;
    on_breaker(replicator);
    while (replicator->env->finding > 0)
        uv_run(replicator->env->loop, UV_RUN_ONCE);
    uv_close((uv_handle_t *)&replicator->tick, NULL);
    fleet_close(replicator->fleet);
    replicator->fleet = NULL;
    while (replicator->table) {
        key_sync_drop_outbox(replicator->table);
        key_sync_free(replicator, replicator->table);
    }
    assert(replicator->env->outbox_keys == 0 && replicator->env->uploading == 0);
    free(take(replicator->env));
}

const char *replicator_ask(Replicator *replicator, const Address *address, FleetWaiter *waiter) {
    const Claim *holder, *queue;

    if (!replicator->fleet || replicator->env->stopping)
        return "";
    if (leases_find(replicator->env->leases, address, &holder, &queue))
        return "compiling";

    /* Track the key even while the fleet is down, so that its lease is taken once it is back. */
    KeySync *key_sync = key_sync_get(replicator, address);
    bool uploading = (key_sync->txn && key_sync->txn->is_upload) ||
                     (key_sync->upload_pending && key_sync->holds_lease);
    if (!fleet_is_up(replicator->fleet) || uploading) {
        if (waiter->wants_lease)
            snprintf(key_sync->token, sizeof key_sync->token, "%s", waiter->token);
        key_sync_count(key_sync, COUNTER_FLEET_SKIPS, !uploading);
        return uploading ? "absent" : "down";
    }
    waiter->since = uv_now(replicator->env->loop);
    DL_APPEND(key_sync->waiters, waiter);
    key_sync_advance(key_sync);
    return NULL;
}

void replicator_resumed(Replicator *replicator, const Address *address) {
    if (!replicator->fleet)
        return;

    KeySync *key_sync = key_sync_get(replicator, address);
    key_sync->blocked = false;
    key_sync->resuming = true;
    key_sync->due_at = 0;
    key_sync_advance(key_sync);
}

void replicator_lease_ended(Replicator *replicator, const Address *address, unsigned deaths,
                            const char *failure) {
    KeySync *key_sync = key_sync_find(replicator, address);

    if (!key_sync)
        return;
    key_sync->blocked = key_sync->resuming = false;
    key_sync->observed = (ObservedLease){0};
    if (key_sync->holds_lease)
        key_sync_end_lease(key_sync, deaths, failure);
    key_sync_advance(key_sync);
}

/* The KeySync to queue an upload or a tombstone in, or NULL if the outbox is full. */
static KeySync *key_sync_for_outbox(Replicator *replicator, const Address *address) {
    KeySync *key_sync = key_sync_get(replicator, address);

    if (!key_sync->outbox_counted && !key_sync->holds_lease &&
        replicator->env->outbox_keys >= OUTBOX_KEYS_MAX) {
        key_sync_count(key_sync, COUNTER_FLEET_UPLOADS_DROPPED, 1);
        return NULL;
    }
    key_sync->queued_at = uv_now(replicator->env->loop);
    key_sync->upload_failures = 0;
    return key_sync;
}

void replicator_published(Replicator *replicator, const Entry *entry, const Entry *replaced,
                          ProtobufCBinaryData replaces_id) {
    if (!replicator->fleet || name_is_local(entry->info->key->name))
        return;

    bool upload_pending = !replicator->fleet->settings.read_only;
    bool has_replaces_id = replaces_id.len == ONCECACHE_ID_SIZE;
    KeySync *key_sync = upload_pending || replaced || has_replaces_id
                            ? key_sync_for_outbox(replicator, &entry->address)
                            : NULL;
    if (!key_sync)
        return;
    if (replaced)
        tombstones_add(&key_sync->tombstones, replaced->info->id.data);
    /* This host may have lost its copy of the replaced entry, while the fleet still has it. */
    if (has_replaces_id)
        tombstones_add(&key_sync->tombstones, replaces_id.data);
    /* A recompile deletes the fleet's older entry even if this upload never happens. */
    if (upload_pending && *entry->info->token) {
        key_sync->purge.active = true;
        snprintf(key_sync->purge.spared_token, sizeof key_sync->purge.spared_token, "%s",
                 entry->info->token);
    }
    key_sync->upload_pending = upload_pending;
    memcpy(key_sync->upload_id.bytes, entry->info->id.data, ONCECACHE_ID_SIZE);
    key_sync_update_pending(key_sync);
}

void replicator_saved(Replicator *replicator, const Address *address) {
    KeySync *key_sync = key_sync_find(replicator, address);

    if (key_sync)
        key_sync_advance(key_sync);
}

/* Queues a tombstone, and cancels that entry's upload. NULL if the tombstone cannot be queued. */
static KeySync *key_sync_for_tombstone(Replicator *replicator, const Address *address,
                                       const uint8_t id[ONCECACHE_ID_SIZE]) {
    KeySync *key_sync = replicator->fleet ? key_sync_for_outbox(replicator, address) : NULL;

    if (!key_sync)
        return NULL;
    tombstones_add(&key_sync->tombstones, id);
    key_sync->upload_pending &= memcmp(key_sync->upload_id.bytes, id, ONCECACHE_ID_SIZE) != 0;
    key_sync_update_pending(key_sync);
    return key_sync;
}

void replicator_tombstone(Replicator *replicator, const Address *address,
                          const uint8_t id[ONCECACHE_ID_SIZE]) {
    KeySync *key_sync = key_sync_for_tombstone(replicator, address, id);

    if (key_sync)
        key_sync_advance(key_sync);
}

bool replicator_remove(Replicator *replicator, const Entry *entry, bool any_id,
                       FleetWaiter *waiter) {
    KeySync *key_sync = key_sync_for_tombstone(replicator, &entry->address, entry->info->id.data);

    if (!key_sync || replicator->fleet->settings.read_only || !fleet_is_up(replicator->fleet))
        return false;
    if (any_id)
        key_sync->purge = (Purge){.active = true};
    DL_APPEND(key_sync->removal_waiters, waiter);
    key_sync_advance(key_sync);
    return true;
}

const Pb__Holder *replicator_awaited(const Replicator *replicator, const Address *address,
                                     uint64_t *for_ms) {
    const KeySync *key_sync = key_sync_find(replicator, address);

    if (!key_sync || !key_sync->blocked)
        return NULL;
    *for_ms =
        MAX(key_sync->remote_holder->for_ms + uv_now(replicator->env->loop) - key_sync->seen_at,
            uv_now(replicator->env->loop) - key_sync->blocked_at);
    return key_sync->remote_holder;
}
