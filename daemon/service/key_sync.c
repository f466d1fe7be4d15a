#include "daemon/service/key_sync.h"

#include <utlist.h>

#include "daemon/runtime/allocate.h"
#include "proto/message.h"

/* The other threads stay free for misses and renewals. */
#define UPLOADS_MAX (CREW_SIZE / 3)
#define BACKLOG_UPLOADS_MAX 2
#define UPLOAD_FAILURES_MAX 5
/* How long other hosts wait for this one's disk. */
#define SAVE_PATIENCE_MS 60000
#define POLL_MS_MIN 100
#define POLL_MS_MAX 2000

static Service *errand_service(const Errand *errand) {
    return errand->errands->service;
}

static uint64_t errand_now(const Errand *errand) {
    return uv_now(errand_service(errand)->loop);
}

void errand_count(const Errand *errand, Counter counter, uint64_t amount) {
    Account *account = accounts_get(&errand_service(errand)->accounts, &errand->address.space);

    account->tally.counters[counter] += amount;
    account->changed |= amount > 0;
}

void errand_recount(Errand *errand) {
    bool owes = errand->offers || errand_buries(errand);

    errand->errands->owing = errand->errands->owing - errand->owes + owes;
    errand->owes = owes;
}

static void errand_drop_offer(Errand *errand) {
    errand_count(errand, COUNTER_FLEET_UPLOADS_DROPPED, errand->offers);
    errand->offers = false;
    errand_recount(errand);
}

static void witnesses_answer(Errand *errand, const char *answer) {
    Asker *witnesses = take(errand->witnesses), *witness, *following;

    /* A removal that has failed must not take what the fleet gets after it. */
    if (answer && !*errand->purge.spared)
        errand->purge = (Purge){0};
    DL_FOREACH_SAFE (witnesses, witness, following)
        witness->done(witness, answer);
}

void errand_drop_debts(Errand *errand) {
    witnesses_answer(errand, "down");
    errand->burials.count = 0;
    errand->purge = (Purge){0};
    errand_drop_offer(errand);
}

void errand_end_lease(Errand *errand, unsigned deaths, const char *failure) {
    free(errand->failure);
    errand->failure = failure ? strdup(failure) : NULL;
    errand->deaths = deaths;
    errand->ended = true;
}

/* The worker that compiles here, or NULL. */
static const Claim *errand_compiler(const Errand *errand) {
    const Claim *holder, *waiters;

    leases_find(&errand_service(errand)->leases, &errand->address, &holder, &waiters);
    return holder;
}

bool errand_is_idle(const Errand *errand) {
    const Claim *holder, *waiters;

    return !errand->visit && !errand->askers && !errand->owes && !errand->holds &&
           !leases_find(&errand_service(errand)->leases, &errand->address, &holder, &waiters);
}

/* ---- Planning ---- */

static void visit_done(Trip *trip, Status status);

static Visit *visit_begin(Errand *errand, Wish wish) {
    Visit *visit = visit_new(errand->errands->fleet, &errand->address, &errand->lease);
    const Claim *compiler = errand_compiler(errand);

    visit->intent.wish = wish;
    visit->intent.burials = errand->burials;
    visit->intent.purge = errand->purge;
    visit->sighting = errand->sighting;
    memcpy(visit->token, errand->token, sizeof visit->token);
    if (compiler) {
        visit->intent.holder.pid = (uint32_t)CONTAINER_OF(compiler, const Session, claim)->peer.pid;
        visit->intent.holder.for_ms = errand_now(errand) - compiler->since;
    }
    return visit;
}

static Wish wish_to_compile(const Errand *errand) {
    const Fleet *fleet = errand->errands->fleet;
    return fleet_can_lead(fleet) ? WISH_TAKE : fleet->conditional ? WISH_WAIT : WISH_NONE;
}

static Visit *visit_for_askers(Errand *errand) {
    const Asker *asker, *leader = NULL;
    Visit *visit = visit_begin(errand, WISH_NONE);

    DL_FOREACH (errand->askers, asker) {
        leader = !leader && asker->wants_lease ? asker : leader;
        visit->wants_attachments |= asker->wants_attachments;
        visit->refreshes |= asker->refreshes;
    }
    snprintf(visit->token, sizeof visit->token, "%s", (leader ? leader : errand->askers)->token);
    visit->intent.wants_entry = true;
    if (leader) {
        /* Later polls and renewals are on its behalf. */
        memcpy(errand->token, visit->token, sizeof errand->token);
        visit->intent.wish = wish_to_compile(errand);
        visit->intent.holder.pid = leader->pid;
    }
    return visit;
}

static Visit *visit_to_release(Errand *errand) {
    Visit *visit = visit_begin(errand, WISH_RELEASE);

    visit->intent.deaths = errand->deaths;
    if (errand->failure) {
        snprintf(visit->failure, sizeof visit->failure, "%s", errand->failure);
        visit->intent.failure = visit->failure;
    }
    return visit;
}

/* What is uploaded is what the store has compressed. */
static Durability offer_durability(const Errand *errand) {
    const Entry *entry = catalog_overlay(&errand_service(errand)->catalog, &errand->address);
    bool same = entry && entry->info &&
                memcmp(entry->info->id.data, errand->offered.bytes, ONCECACHE_ID_SIZE) == 0;

    return same ? entry->durability : ON_DISK;
}

static bool offer_is_coming(const Errand *errand) {
    Durability durability = offer_durability(errand);

    return errand->offers &&
           (durability == ON_DISK ||
            (durability == QUEUED && errand_now(errand) < errand->owed_at + SAVE_PATIENCE_MS));
}

static Visit *visit_for_offer(Errand *errand) {
    if (offer_durability(errand) == ON_DISK &&
        errand->errands->uploading < (errand->holds ? UPLOADS_MAX : BACKLOG_UPLOADS_MAX)) {
        Visit *visit = visit_begin(errand, errand->holds ? WISH_RELEASE : WISH_NONE);
        visit->offers = true;
        visit->offered = errand->offered;
        return visit;
    }
    if (!errand->holds)
        return NULL;
    if (offer_is_coming(errand))
        return errand_now(errand) >= errand->due ? visit_begin(errand, WISH_KEEP) : NULL;
    errand_end_lease(errand, 0, "its entry could not be written to that host's disk");
    return visit_to_release(errand);
}

static Visit *visit_for_lease(Errand *errand) {
    bool compiling = errand_compiler(errand) != NULL;

    if (!(errand->stirred && !errand->holds) && errand_now(errand) < errand->due)
        return NULL;
    if (compiling ? !fleet_can_lead(errand->errands->fleet) : !errand->blocks)
        return NULL;

    Visit *visit = visit_begin(errand, !compiling        ? wish_to_compile(errand)
                                       : errand->resumes ? WISH_RESUME
                                                         : WISH_KEEP);
    /* After a restart, nobody knows which token the compile is for. */
    visit->intent.wants_entry = !errand->resumes;
    return visit;
}

static Visit *visit_plan(Errand *errand) {
    Visit *visit = NULL;

    if (errand->offers && (errand->holds || !errand->askers))
        visit = visit_for_offer(errand);
    if (visit || (errand->offers && errand->holds))
        return visit;
    if (errand->holds && (errand->ended || !errand_compiler(errand)))
        /* The holder of a daemon that restarts takes its lease again. */
        return errand_service(errand)->stopping ? NULL : visit_to_release(errand);
    if (errand->askers)
        return visit_for_askers(errand);
    visit = visit_for_lease(errand);
    /* With an upload if there is one, so that no other host misses in between. */
    bool buries = errand_buries(errand) && !offer_is_coming(errand) &&
                  !errand->errands->fleet->settings.read_only;
    return !visit && buries ? visit_begin(errand, WISH_NONE) : visit;
}

void errand_advance(Errand *errand) {
    if (errand->visit || !fleet_is_up(errand->errands->fleet))
        return;
    Visit *visit = errand->visit = visit_plan(errand);
    if (!visit)
        return;
    visit->trip.done = visit_done;
    visit->trip.urgent = errand->holds;
    errand->errands->uploading += visit->offers;
    errand->stirred = false;
    fleet_send(errand->errands->fleet, &visit->trip);
}

/* ---- Answers ---- */

/* With a `visit`, those whose question it did not ask stay for the next. */
static void askers_answer(Errand *errand, const Visit *visit, const char *answer) {
    Asker *askers = take(errand->askers), *asker, *following;
    bool about_lease = visit && visit->intent.wish != WISH_NONE;

    DL_FOREACH_SAFE (askers, asker, following) {
        bool asked =
            !visit ||
            (visit->intent.wants_entry &&
             (about_lease || strcmp(asker->token, visit->token) == 0) &&
             (about_lease || !asker->wants_lease || wish_to_compile(errand) == WISH_NONE) &&
             (visit->wants_attachments || !asker->wants_attachments) &&
             (visit->refreshes || !asker->refreshes));
        if (asked)
            asker->done(asker, answer);
        else
            DL_APPEND(errand->askers, asker);
    }
}

static void errand_unblock(Errand *errand) {
    if (!errand->blocks)
        return;
    errand->blocks = false;
    leases_unblock(&errand_service(errand)->leases, &errand->address, errand_now(errand));
}

void errand_go_local(Errand *errand, const char *answer) {
    errand_unblock(errand);
    askers_answer(errand, NULL, answer);
    witnesses_answer(errand, answer);
}

void errand_mind_queue(Errand *errand) {
    bool late =
        errand->askers &&
        errand_now(errand) >= errand->askers->since + errand->errands->fleet->settings.timeout_ms;

    if (!late || !errand->visit || errand->visit->trip.started)
        return;
    errand_count(errand, COUNTER_FLEET_SKIPS, 1);
    askers_answer(errand, NULL, "busy");
}

/* Whether the entry that has come may take the place of what this host has. */
static bool arrival_is_welcome(const Errand *errand, const Visit *visit, const Entry *local) {
    const Entry *entry = visit->entry;

    if (burials_hold(&errand->burials, entry->info->id) ||
        (errand->purge.any && !purge_spares(&errand->purge, entry->info)))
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

static void entry_arrive(Errand *errand, const Visit *visit) {
    AUTO(entry_unref) Entry *local = NULL;
    Service *service = errand_service(errand);
    bool backlogged = memory_is_backlogged(&service->catalog.memory);

    if (catalog_find(&service->catalog, &errand->address, &local) < 0) {
        errand_go_local(errand, "absent");
        return;
    }
    bool welcome = arrival_is_welcome(errand, visit, local);
    if (welcome) {
        visit->entry->hides_record = local != NULL;
        catalog_insert(&service->catalog, visit->entry);
        errand_count(errand, COUNTER_FLEET_HITS, !visit->offers && !visit->entry->attached);
    }
    /* Waiters look again, and ask again if they must. A compile here ends only for its like. */
    if (errand->blocks || (welcome && entry_suits_token(visit->entry, errand->token)))
        leases_published(&service->leases, &errand->address);
    askers_answer(errand, visit, NULL);
    if (welcome && backlogged)
        catalog_forgo_write(&service->catalog, visit->entry);
}

/* An engine that announces is asked only in case an announcement was lost, or the holder. */
static uint64_t poll_interval(const Errand *errand) {
    uint64_t slowest = MAX(errand->holder->ttl_ms / 4, POLL_MS_MIN);

    if (errand->errands->fleet->herald)
        return slowest;
    return MIN(POLL_MS_MIN + (errand_now(errand) - errand->blocked_at) / 8,
               MIN(slowest, POLL_MS_MAX));
}

static void busy_note(Errand *errand, Visit *visit) {
    message_free(errand->holder);
    errand->holder = take(visit->holder);
    errand->seen_at = errand_now(errand);
    if (!errand->blocks && !errand_compiler(errand) && errand->askers) {
        errand->blocks = true;
        errand->blocked_at = errand->seen_at;
        errand_count(errand, COUNTER_FLEET_WAITS, 1);
        leases_block(&errand_service(errand)->leases, &errand->address);
    }
    errand->due = errand->seen_at +
                  interval_jittered(errand->blocks ? poll_interval(errand)
                                                   : errand->errands->fleet->lease_ttl_ms / 3);
    askers_answer(errand, visit, "compiling");
}

static void outcome_apply(Errand *errand, Visit *visit) {
    const char *answer = visit->refused ? "refused" : visit->incomplete ? "incomplete" : "absent";
    bool waiters_pass = visit->outcome == OUTCOME_FAILED || visit->outcome == OUTCOME_DIED;

    if (visit->outcome == OUTCOME_FOUND) {
        entry_arrive(errand, visit);
    } else if (visit->outcome == OUTCOME_BUSY) {
        busy_note(errand, visit);
    } else if (visit->intent.wants_entry) {
        errand_count(errand, COUNTER_FLEET_MISSES, errand->askers != NULL);
        if (waiters_pass && errand->blocks)
            leases_pass_all(&errand_service(errand)->leases, &errand->address, visit->message);
        if (visit->intent.wish != WISH_NONE || wish_to_compile(errand) == WISH_NONE)
            errand_unblock(errand);
        /* A latecomer has waited for nothing, and asks again. */
        if (!waiters_pass)
            askers_answer(errand, visit, answer);
    }
}

/* What this host offered has been replaced or rejected elsewhere. */
static void offer_withdraw(const Errand *errand, const Visit *visit) {
    AUTO(entry_unref) Entry *local = NULL;
    Service *service = errand_service(errand);

    if (catalog_find(&service->catalog, &errand->address, &local) == ONCECACHE_OK &&
        memcmp(local->info->id.data, visit->offered.bytes, ONCECACHE_ID_SIZE) == 0)
        catalog_remove(&service->catalog, &errand->address);
}

static void debts_settle(Errand *errand, const Visit *visit) {
    Burials left = {.count = 0};

    for (size_t i = 0; i < errand->burials.count; i++)
        if (!burials_hold(&visit->intent.burials,
                          bytes_view(&errand->burials.ids[i], ONCECACHE_ID_SIZE)))
            burials_add(&left, errand->burials.ids[i].bytes);
    /* A host that may write no tombstone keeps its own. */
    if (!visit->fleet->settings.read_only)
        errand->burials = left;
    if (visit->intent.purge.any && strcmp(visit->intent.purge.spared, errand->purge.spared) == 0)
        errand->purge = (Purge){0};
    if (visit->offers && memcmp(&visit->offered, &errand->offered, sizeof(EntryId)) == 0)
        errand->offers = false;
    if (visit->offers && *visit->space.name)
        errand_count(errand,
                     visit->outcome == OUTCOME_STORED ? COUNTER_FLEET_UPLOADS
                     : visit->nothing_to_offer        ? COUNTER_FLEET_UPLOADS_DROPPED
                                                      : COUNTER_FLEET_UPLOADS_LOST,
                     1);
    if (visit->outcome == OUTCOME_BURIED)
        offer_withdraw(errand, visit);
    errand_recount(errand);
    if (!errand_buries(errand))
        witnesses_answer(errand, NULL);
}

static void lease_note(Errand *errand, const Visit *visit, bool reached) {
    Wish wish = visit->intent.wish;

    if (wish == WISH_NONE && !visit->offers)
        return;
    /* A lease that could not be ended expires. */
    errand->holds = reached ? visit->outcome == OUTCOME_HELD
                            : errand->holds && wish != WISH_RELEASE && !visit->offers;
    errand->resumes &= !reached || wish != WISH_RESUME || visit->outcome == OUTCOME_HELD;
    errand->sighting = visit->outcome == OUTCOME_BUSY ? visit->sighting : (Sighting){0};
    errand->due = errand_now(errand) + errand->errands->fleet->lease_ttl_ms / 3;
    if (errand->holds)
        return;
    errand_end_lease(errand, 0, NULL);
    errand->ended = false;
    if (wish == WISH_RELEASE)
        (void)random_fill(&errand->lease, sizeof errand->lease);
}

static void visit_done(Trip *trip, Status status) {
    AUTO(visit_free) Visit *visit = CONTAINER_OF(trip, Visit, trip);
    Errands *errands = visit->fleet->observer.context;
    Errand *errand = errand_find(errands, &visit->address);

    errands->uploading -= visit->offers;
    errand_count(errand, COUNTER_FLEET_REFUSED, visit->refused);
    errand_count(errand, COUNTER_FLEET_INCOMPLETE, visit->incomplete);
    errand_count(errand, COUNTER_FLEET_BYTES_IN, visit->bytes_in);
    errand_count(errand, COUNTER_FLEET_BYTES_OUT, visit->bytes_out);
    lease_note(errand, visit, status >= 0);
    if (status >= 0)
        debts_settle(errand, visit);
    else if (visit->bytes_out > 0 && ++errand->failures == UPLOAD_FAILURES_MAX)
        errand_drop_offer(errand);

    if (status < 0 || !fleet_is_up(errands->fleet))
        errand_go_local(errand, "down");
    else if (!*visit->space.name)
        errand_go_local(errand, "unshared");
    else
        outcome_apply(errand, visit);
    /* Only now, so that an asker who asks again starts no visit in the middle of this. */
    errand->visit = NULL;
    errand_advance(errand);
    if (visit->offers)
        errands_catch_up(errands);
}
