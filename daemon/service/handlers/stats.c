/*
 * The requests that read and add to counters: Stats, Report and Uncached. A client sees only the
 * namespaces that it may read, and only one that may maintain the store sees the daemon's totals.
 */
#include "base/clock.h"
#include "base/text.h"
#include "daemon/service/handlers/handlers.h"
#include "daemon/service/service_state.h"
#include "daemon/store/listing.h"
#include "proto/message.h"

static Status namespace_state_describe(const Service *service, NamespaceState *state, Arena *arena,
                                       Pb__Counters **counters) {
    uint64_t gauges[COUNTER_COUNT] = {0};

    for (const Session *session = service->sessions; session; session = session->next) {
        if (session->space_state != state)
            continue;
        gauges[COUNTER_COMPILING] += session->claim.state == CLAIM_HOLDING;
        gauges[COUNTER_WAITING] += session->claim.state == CLAIM_WAITING;
    }
    TRY(listing_count(&service->catalog, &state->space, gauges));
    *counters = stats_describe(&state->stats, gauges, arena);
    (*counters)->space = state->space.name;
    (*counters)->unshared = state->resolved_at > 0 && !*state->fleet_space.name;
    (*counters)->max_size = settings_quota(service->settings, state->space.name);
    return ONCECACHE_OK;
}

/* A namespace can have entries on disk, and no state in memory because it has no stats file. */
static Status namespaces_add_stored(Service *service) {
    AUTO(message_free) Pb__Overview *overview = NULL;

    TRY(listing_namespaces(&service->catalog, service->settings, &overview));
    for (size_t i = 0; i < overview->n_namespaces; i++) {
        Namespace space = {{0}};
        snprintf(space.name, sizeof space.name, "%s", overview->namespaces[i]->name);
        namespaces_get(&service->namespaces, &space);
    }
    return ONCECACHE_OK;
}

/* The daemon's own figures, and an empty list that has room for every namespace. */
static Status statistics_begin(const Service *service, Arena *arena, Pb__Statistics **out) {
    Pb__Statistics *statistics = *out = arena_message(arena, &pb__statistics__descriptor);
    DiskUse disk;

    TRY(database_measure(service->catalog.database, &disk, &statistics->store_used_bytes));
    statistics->spaces = ARENA_LIST(arena, HASH_COUNT(service->namespaces));
    statistics->version = ONCECACHE_VERSION;
    statistics->started_ms = service->started_ms;
    statistics->store_max_size = service->settings->store_max_size;
    statistics->store_file_bytes = disk.file;
    statistics->disk_free_bytes = disk.free;
    statistics->disk_is_full = disk.free <= eviction_min_free(service->settings, &disk);
    statistics->whole = true;
    if (service->replicator.fleet) {
        statistics->fleet = fleet_describe(service->replicator.fleet, arena);
        statistics->fleet->owing = replicator_pending_count(&service->replicator);
    }
    statistics->memory_max_size = service->settings->memory_max_size;
    statistics->memory_used_bytes = service->catalog.memory.used.bytes;
    return ONCECACHE_OK;
}

static Status statistics_add(const Service *service, NamespaceState *state, Arena *arena,
                             Pb__Statistics *statistics) {
    return namespace_state_describe(service, state, arena,
                                    &statistics->spaces[statistics->n_spaces++]);
}

Status statistics_collect(Service *service, Arena *arena, Pb__Statistics **statistics) {
    TRY(namespaces_add_stored(service));
    TRY(statistics_begin(service, arena, statistics));
    for (NamespaceState *state = service->namespaces; state; state = state->hh.next)
        TRY(statistics_add(service, state, arena, *statistics));
    return ONCECACHE_OK;
}

/* Hides the daemon's totals, which would show what other users are doing. */
static void statistics_redact(Pb__Statistics *statistics) {
    statistics->whole = false;
    if (statistics->fleet)
        statistics->fleet->requests = statistics->fleet->owing = 0;
    statistics->store_file_bytes = statistics->disk_free_bytes = 0;
    statistics->store_used_bytes = statistics->memory_used_bytes = 0;
    for (size_t i = 0; i < statistics->n_spaces; i++) {
        statistics->store_used_bytes += counters_get(statistics->spaces[i], COUNTER_STORED_BYTES);
        statistics->memory_used_bytes += counters_get(statistics->spaces[i], COUNTER_MEMORY_BYTES);
    }
}

static void namespaces_zero_stats(const Session *session, bool all) {
    const Service *service = session->service;

    for (NamespaceState *state = service->namespaces; state; state = state->hh.next) {
        if (!session_sees(session, state, all) ||
            !session_may_in(session, &state->space, RIGHT_PUBLISH))
            continue;
        stats_reset(&state->stats, calendar_ms());
        state->changed = true;
    }
}

Status handle_report(Session *session) {
    AUTO(arena_clear) Arena arena = {0};
    bool all = request_body(session)->report->all, zero = request_body(session)->report->zero;
    Service *service = session->service;
    Pb__Statistics *statistics;

    if (zero)
        TRY(session_require(session, RIGHT_PUBLISH));
    if (all)
        TRY(namespaces_add_stored(service));
    TRY(statistics_begin(service, &arena, &statistics));
    statistics->may_publish = session_may(session, RIGHT_PUBLISH);
    TRY(statistics_add(service, session->space_state, &arena, statistics));
    for (NamespaceState *state = service->namespaces; state; state = state->hh.next)
        if (state != session->space_state && session_sees(session, state, all))
            TRY(statistics_add(service, state, &arena, statistics));
    if (!session_may(session, RIGHT_MAINTAIN))
        statistics_redact(statistics);
    request_reply(session, REPLY(STATISTICS, statistics, statistics), NULL);
    if (zero)
        namespaces_zero_stats(session, all);
    return ONCECACHE_OK;
}

Status handle_stats(Session *session) {
    AUTO(arena_clear) Arena arena = {0};
    Pb__Counters *counters;

    if (request_body(session)->stats->job_only) {
        TRY(session_require_job(session));
        counters = stats_describe(&session->job->stats, NULL, &arena);
    } else {
        TRY(namespace_state_describe(session->service, session->space_state, &arena, &counters));
    }
    request_reply(session, REPLY(COUNTERS, counters, counters), NULL);
    return ONCECACHE_OK;
}

Status handle_uncached(Session *session) {
    const char *reason = request_body(session)->uncached->reason;

    if (!text_is_word(reason))
        return error_set(ONCECACHE_E_INVALID, "the reason '%.100s' is not one word", reason);
    stats_record_uncached(&session->space_state->stats, reason, 1);
    session->space_state->changed = true;
    for (Job *job = session->job; job; job = job->outer)
        stats_record_uncached(&job->stats, reason, 1);
    request_reply_done(session, false);
    return ONCECACHE_OK;
}
