#include "daemon/fleet/key_sync.h"

#include <utlist.h>

#include "base/random.h"
#include "daemon/runtime/allocate.h"
#include "proto/message.h"

/* The other threads stay free for misses and renewals. */
#define UPLOADS_MAX (IO_POOL_SIZE / 3)
#define BACKLOG_UPLOADS_MAX 2
#define UPLOAD_FAILURES_MAX 5
/* How long other hosts wait for this one's disk. */
#define SAVE_PATIENCE_MS 60000
#define POLL_MS_MIN 100
#define POLL_MS_MAX 2000

static uint64_t key_sync_now(const KeySync *key_sync) {
    return uv_now(key_sync->env->loop);
}

void key_sync_count(const KeySync *key_sync, Counter counter, uint64_t amount) {
    const FleetHooks *hooks = &key_sync->env->hooks;

    hooks->count(hooks->context, &key_sync->address.space, counter, amount);
}

void key_sync_update_pending(KeySync *key_sync) {
    bool owes = key_sync->offers || key_sync_has_tombstones(key_sync);

    key_sync->env->owing = key_sync->env->owing - key_sync->owes + owes;
    key_sync->owes = owes;
}

static void key_sync_drop_upload(KeySync *key_sync) {
    key_sync_count(key_sync, COUNTER_FLEET_UPLOADS_DROPPED, key_sync->offers);
    key_sync->offers = false;
    key_sync_update_pending(key_sync);
}

static void removal_waiters_answer(KeySync *key_sync, const char *answer) {
    FleetWaiter *removal_waiters = take(key_sync->removal_waiters), *witness, *following;

    /* A removal that has failed must not take what the fleet gets after it. */
    if (answer && !*key_sync->purge.spared)
        key_sync->purge = (Purge){0};
    DL_FOREACH_SAFE (removal_waiters, witness, following)
        witness->done(witness, answer);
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
    key_sync->ended = true;
}

/* The worker that compiles here, or NULL. */
static const Claim *key_sync_compiler(const KeySync *key_sync) {
    const Claim *holder, *waiters;

    leases_find(key_sync->env->leases, &key_sync->address, &holder, &waiters);
    return holder;
}

bool key_sync_is_idle(const KeySync *key_sync) {
    const Claim *holder, *waiters;

    return !key_sync->visit && !key_sync->fleet_waiters && !key_sync->owes && !key_sync->holds &&
           !leases_find(key_sync->env->leases, &key_sync->address, &holder, &waiters);
}

/* ---- Planning ---- */

static SlotTxn *visit_begin(KeySync *key_sync, Wish wish) {
    SlotTxn *visit = slot_txn_new(key_sync->env->fleet, &key_sync->address, &key_sync->lease);
    const Claim *compiler = key_sync_compiler(key_sync);

    visit->intent.wish = wish;
    visit->intent.tombstones = key_sync->tombstones;
    visit->intent.purge = key_sync->purge;
    visit->sighting = key_sync->sighting;
    memcpy(visit->token, key_sync->token, sizeof visit->token);
    if (compiler) {
        visit->intent.holder.pid = key_sync->env->hooks.pid_of(compiler);
        visit->intent.holder.for_ms = key_sync_now(key_sync) - compiler->since;
    }
    return visit;
}

static Wish wish_to_compile(const KeySync *key_sync) {
    const Fleet *fleet = key_sync->env->fleet;
    return fleet_can_lead(fleet) ? WISH_TAKE : fleet->conditional ? WISH_WAIT : WISH_NONE;
}

static SlotTxn *txn_for_waiters(KeySync *key_sync) {
    const FleetWaiter *fleet_waiter, *leader = NULL;
    SlotTxn *visit = visit_begin(key_sync, WISH_NONE);

    DL_FOREACH (key_sync->fleet_waiters, fleet_waiter) {
        leader = !leader && fleet_waiter->wants_lease ? fleet_waiter : leader;
        visit->wants_attachments |= fleet_waiter->wants_attachments;
        visit->refreshes |= fleet_waiter->refreshes;
    }
    snprintf(visit->token, sizeof visit->token, "%s",
             (leader ? leader : key_sync->fleet_waiters)->token);
    visit->intent.wants_entry = true;
    if (leader) {
        /* Later polls and renewals are on its behalf. */
        memcpy(key_sync->token, visit->token, sizeof key_sync->token);
        visit->intent.wish = wish_to_compile(key_sync);
        visit->intent.holder.pid = leader->pid;
    }
    return visit;
}

static SlotTxn *visit_to_release(KeySync *key_sync) {
    SlotTxn *visit = visit_begin(key_sync, WISH_RELEASE);

    visit->intent.deaths = key_sync->deaths;
    if (key_sync->failure) {
        snprintf(visit->failure, sizeof visit->failure, "%s", key_sync->failure);
        visit->intent.failure = visit->failure;
    }
    return visit;
}

/* What is uploaded is what the store has compressed. */
static Durability offer_durability(const KeySync *key_sync) {
    const Entry *entry = catalog_overlay(key_sync->env->catalog, &key_sync->address);
    bool same = entry && entry->info &&
                memcmp(entry->info->id.data, key_sync->offered.bytes, ONCECACHE_ID_SIZE) == 0;

    return same ? entry->durability : ON_DISK;
}

static bool offer_is_coming(const KeySync *key_sync) {
    Durability durability = offer_durability(key_sync);

    return key_sync->offers && (durability == ON_DISK ||
                                (durability == QUEUED &&
                                 key_sync_now(key_sync) < key_sync->owed_at + SAVE_PATIENCE_MS));
}

static SlotTxn *visit_for_offer(KeySync *key_sync) {
    if (offer_durability(key_sync) == ON_DISK &&
        key_sync->env->uploading < (key_sync->holds ? UPLOADS_MAX : BACKLOG_UPLOADS_MAX)) {
        SlotTxn *visit = visit_begin(key_sync, key_sync->holds ? WISH_RELEASE : WISH_NONE);
        visit->offers = true;
        visit->offered = key_sync->offered;
        return visit;
    }
    if (!key_sync->holds)
        return NULL;
    if (offer_is_coming(key_sync))
        return key_sync_now(key_sync) >= key_sync->due ? visit_begin(key_sync, WISH_KEEP) : NULL;
    key_sync_end_lease(key_sync, 0, "its entry could not be written to that host's disk");
    return visit_to_release(key_sync);
}

static SlotTxn *visit_for_lease(KeySync *key_sync) {
    bool compiling = key_sync_compiler(key_sync) != NULL;

    if (!(key_sync->stirred && !key_sync->holds) && key_sync_now(key_sync) < key_sync->due)
        return NULL;
    if (compiling ? !fleet_can_lead(key_sync->env->fleet) : !key_sync->blocks)
        return NULL;

    SlotTxn *visit = visit_begin(key_sync, !compiling          ? wish_to_compile(key_sync)
                                           : key_sync->resumes ? WISH_RESUME
                                                               : WISH_KEEP);
    /* After a restart, nobody knows which token the compile is for. */
    visit->intent.wants_entry = !key_sync->resumes;
    return visit;
}

static SlotTxn *visit_plan(KeySync *key_sync) {
    SlotTxn *visit = NULL;

    if (key_sync->offers && (key_sync->holds || !key_sync->fleet_waiters))
        visit = visit_for_offer(key_sync);
    if (visit || (key_sync->offers && key_sync->holds))
        return visit;
    if (key_sync->holds && (key_sync->ended || !key_sync_compiler(key_sync)))
        /* The holder of a daemon that restarts takes its lease again. */
        return key_sync->env->stopping ? NULL : visit_to_release(key_sync);
    if (key_sync->fleet_waiters)
        return txn_for_waiters(key_sync);
    visit = visit_for_lease(key_sync);
    /* With an upload if there is one, so that no other host misses in between. */
    bool buries = key_sync_has_tombstones(key_sync) && !offer_is_coming(key_sync) &&
                  !key_sync->env->fleet->settings.read_only;
    return !visit && buries ? visit_begin(key_sync, WISH_NONE) : visit;
}

void key_sync_advance(KeySync *key_sync) {
    if (key_sync->visit || !fleet_is_up(key_sync->env->fleet))
        return;
    SlotTxn *visit = key_sync->visit = visit_plan(key_sync);
    if (!visit)
        return;
    visit->io_job.done = key_sync->env->on_txn_done;
    visit->io_job.urgent = key_sync->holds;
    key_sync->env->uploading += visit->offers;
    key_sync->stirred = false;
    fleet_send(key_sync->env->fleet, &visit->io_job);
}

/* ---- Answers ---- */

/* With a `visit`, those whose question it did not ask stay for the next. */
static void fleet_waiters_answer(KeySync *key_sync, const SlotTxn *visit, const char *answer) {
    FleetWaiter *fleet_waiters = take(key_sync->fleet_waiters), *fleet_waiter, *following;
    bool about_lease = visit && visit->intent.wish != WISH_NONE;

    DL_FOREACH_SAFE (fleet_waiters, fleet_waiter, following) {
        bool asked = !visit || (visit->intent.wants_entry &&
                                (about_lease || strcmp(fleet_waiter->token, visit->token) == 0) &&
                                (about_lease || !fleet_waiter->wants_lease ||
                                 wish_to_compile(key_sync) == WISH_NONE) &&
                                (visit->wants_attachments || !fleet_waiter->wants_attachments) &&
                                (visit->refreshes || !fleet_waiter->refreshes));
        if (asked)
            fleet_waiter->done(fleet_waiter, answer);
        else
            DL_APPEND(key_sync->fleet_waiters, fleet_waiter);
    }
}

static void key_sync_unblock(KeySync *key_sync) {
    if (!key_sync->blocks)
        return;
    key_sync->blocks = false;
    leases_unblock(key_sync->env->leases, &key_sync->address, key_sync_now(key_sync));
}

void key_sync_fall_back(KeySync *key_sync, const char *answer) {
    key_sync_unblock(key_sync);
    fleet_waiters_answer(key_sync, NULL, answer);
    removal_waiters_answer(key_sync, answer);
}

void key_sync_expire_waiters(KeySync *key_sync) {
    bool late = key_sync->fleet_waiters &&
                key_sync_now(key_sync) >=
                    key_sync->fleet_waiters->since + key_sync->env->fleet->settings.timeout_ms;

    if (!late || !key_sync->visit || key_sync->visit->io_job.started)
        return;
    key_sync_count(key_sync, COUNTER_FLEET_SKIPS, 1);
    fleet_waiters_answer(key_sync, NULL, "busy");
}

/* Whether the entry that has come may take the place of what this host has. */
static bool arrival_is_welcome(const KeySync *key_sync, const SlotTxn *visit, const Entry *local) {
    const Entry *entry = visit->entry;

    if (tombstones_hold(&key_sync->tombstones, entry->info->id) ||
        (key_sync->purge.any && !purge_spares(&key_sync->purge, entry->info)))
        return false;
    if (!local)
        return !visit->offers;
    if (bytes_equal(local->info->id, entry->info->id))
        return entry->attached && local->info->fleet_attachments > 0;
    if (visit->offers)
        return bytes_equal(local->info->id, bytes_view(visit->offered.bytes, ONCECACHE_ID_SIZE));
    /* Whoever asks for attachments wants them from an entry that has them. */
    return visit->refreshes || !entry_suits_token(local, visit->token) ||
           (entry->attached && local->info->fleet_attachments > 0);
}

static void entry_arrive(KeySync *key_sync, const SlotTxn *visit) {
    AUTO(entry_unref) Entry *local = NULL;
    const KeySyncEnv *env = key_sync->env;
    bool backlogged = memory_is_backlogged(&env->catalog->memory);

    if (catalog_find(env->catalog, &key_sync->address, &local) < 0) {
        key_sync_fall_back(key_sync, "absent");
        return;
    }
    bool welcome = arrival_is_welcome(key_sync, visit, local);
    if (welcome) {
        visit->entry->hides_record = local != NULL;
        catalog_insert(env->catalog, visit->entry);
        key_sync_count(key_sync, COUNTER_FLEET_HITS, !visit->offers && !visit->entry->attached);
    }
    /* Waiters look again, and ask again if they must. A compile here ends only for its like. */
    if (key_sync->blocks || (welcome && entry_suits_token(visit->entry, key_sync->token)))
        leases_published(env->leases, &key_sync->address);
    fleet_waiters_answer(key_sync, visit, NULL);
    if (welcome && backlogged)
        catalog_forgo_write(env->catalog, visit->entry);
}

/* An engine that announces is asked only in case an announcement was lost, or the holder. */
static uint64_t poll_interval(const KeySync *key_sync) {
    uint64_t slowest = MAX(key_sync->holder->ttl_ms / 4, POLL_MS_MIN);

    if (key_sync->env->fleet->subscriber)
        return slowest;
    return MIN(POLL_MS_MIN + (key_sync_now(key_sync) - key_sync->blocked_at) / 8,
               MIN(slowest, POLL_MS_MAX));
}

static void busy_note(KeySync *key_sync, SlotTxn *visit) {
    message_free(key_sync->holder);
    key_sync->holder = take(visit->holder);
    key_sync->seen_at = key_sync_now(key_sync);
    if (!key_sync->blocks && !key_sync_compiler(key_sync) && key_sync->fleet_waiters) {
        key_sync->blocks = true;
        key_sync->blocked_at = key_sync->seen_at;
        key_sync_count(key_sync, COUNTER_FLEET_WAITS, 1);
        leases_block(key_sync->env->leases, &key_sync->address);
    }
    key_sync->due = key_sync->seen_at +
                    interval_jittered(key_sync->blocks ? poll_interval(key_sync)
                                                       : key_sync->env->fleet->lease_ttl_ms / 3);
    fleet_waiters_answer(key_sync, visit, "compiling");
}

static void outcome_apply(KeySync *key_sync, SlotTxn *visit) {
    const char *answer = visit->refused ? "refused" : visit->incomplete ? "incomplete" : "absent";
    bool waiters_pass = visit->outcome == OUTCOME_FAILED || visit->outcome == OUTCOME_DIED;

    if (visit->outcome == OUTCOME_FOUND) {
        entry_arrive(key_sync, visit);
    } else if (visit->outcome == OUTCOME_BUSY) {
        busy_note(key_sync, visit);
    } else if (visit->intent.wants_entry) {
        key_sync_count(key_sync, COUNTER_FLEET_MISSES, key_sync->fleet_waiters != NULL);
        if (waiters_pass && key_sync->blocks)
            leases_pass_all(key_sync->env->leases, &key_sync->address, visit->message);
        if (visit->intent.wish != WISH_NONE || wish_to_compile(key_sync) == WISH_NONE)
            key_sync_unblock(key_sync);
        /* A latecomer has waited for nothing, and asks again. */
        if (!waiters_pass)
            fleet_waiters_answer(key_sync, visit, answer);
    }
}

/* What this host offered has been replaced or rejected elsewhere. */
static void offer_withdraw(const KeySync *key_sync, const SlotTxn *visit) {
    AUTO(entry_unref) Entry *local = NULL;
    const KeySyncEnv *env = key_sync->env;

    if (catalog_find(env->catalog, &key_sync->address, &local) == ONCECACHE_OK &&
        memcmp(local->info->id.data, visit->offered.bytes, ONCECACHE_ID_SIZE) == 0)
        catalog_remove(env->catalog, &key_sync->address);
}

static void debts_settle(KeySync *key_sync, const SlotTxn *visit) {
    PendingTombstones left = {.count = 0};

    for (size_t i = 0; i < key_sync->tombstones.count; i++)
        if (!tombstones_hold(&visit->intent.tombstones,
                             bytes_view(&key_sync->tombstones.ids[i], ONCECACHE_ID_SIZE)))
            tombstones_add(&left, key_sync->tombstones.ids[i].bytes);
    /* A host that may write no tombstone keeps its own. */
    if (!visit->fleet->settings.read_only)
        key_sync->tombstones = left;
    if (visit->intent.purge.any && strcmp(visit->intent.purge.spared, key_sync->purge.spared) == 0)
        key_sync->purge = (Purge){0};
    if (visit->offers && memcmp(&visit->offered, &key_sync->offered, sizeof(EntryId)) == 0)
        key_sync->offers = false;
    if (visit->offers && *visit->space.name)
        key_sync_count(key_sync,
                       visit->outcome == OUTCOME_STORED ? COUNTER_FLEET_UPLOADS
                       : visit->nothing_to_offer        ? COUNTER_FLEET_UPLOADS_DROPPED
                                                        : COUNTER_FLEET_UPLOADS_LOST,
                       1);
    if (visit->outcome == OUTCOME_BURIED)
        offer_withdraw(key_sync, visit);
    key_sync_update_pending(key_sync);
    if (!key_sync_has_tombstones(key_sync))
        removal_waiters_answer(key_sync, NULL);
}

static void lease_note(KeySync *key_sync, const SlotTxn *visit, bool reached) {
    Wish wish = visit->intent.wish;

    if (wish == WISH_NONE && !visit->offers)
        return;
    /* A lease that could not be ended expires. */
    key_sync->holds = reached ? visit->outcome == OUTCOME_HELD
                              : key_sync->holds && wish != WISH_RELEASE && !visit->offers;
    key_sync->resumes &= !reached || wish != WISH_RESUME || visit->outcome == OUTCOME_HELD;
    key_sync->sighting = visit->outcome == OUTCOME_BUSY ? visit->sighting : (Sighting){0};
    key_sync->due = key_sync_now(key_sync) + key_sync->env->fleet->lease_ttl_ms / 3;
    if (key_sync->holds)
        return;
    key_sync_end_lease(key_sync, 0, NULL);
    key_sync->ended = false;
    if (wish == WISH_RELEASE)
        (void)random_fill(&key_sync->lease, sizeof key_sync->lease);
}

void key_sync_finish(KeySync *key_sync, Status status) {
    AUTO(slot_txn_free) SlotTxn *visit = key_sync->visit;

    key_sync->env->uploading -= visit->offers;
    key_sync_count(key_sync, COUNTER_FLEET_REFUSED, visit->refused);
    key_sync_count(key_sync, COUNTER_FLEET_INCOMPLETE, visit->incomplete);
    key_sync_count(key_sync, COUNTER_FLEET_BYTES_IN, visit->bytes_in);
    key_sync_count(key_sync, COUNTER_FLEET_BYTES_OUT, visit->bytes_out);
    lease_note(key_sync, visit, status >= 0);
    if (status >= 0)
        debts_settle(key_sync, visit);
    else if (visit->bytes_out > 0 && ++key_sync->failures == UPLOAD_FAILURES_MAX)
        key_sync_drop_upload(key_sync);

    if (status < 0 || !fleet_is_up(key_sync->env->fleet))
        key_sync_fall_back(key_sync, "down");
    else if (!*visit->space.name)
        key_sync_fall_back(key_sync, "unshared");
    else
        outcome_apply(key_sync, visit);
    /* Only now, so that an asker who asks again starts no visit in the middle of this. */
    key_sync->visit = NULL;
    key_sync_advance(key_sync);
}
