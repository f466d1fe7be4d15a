#include "daemon/service/handlers/stats.h"

#include "base/clock.h"
#include "base/text.h"
#include "daemon/service/handlers/handlers.h"
#include "daemon/store/listing.h"
#include "proto/message.h"

static Status account_describe(const Service *service, Account *account, Scratch *scratch,
                               Pb__Counters **counters) {
    uint64_t gauges[COUNTER_COUNT] = {0};

    for (const Session *session = service->sessions; session; session = session->next) {
        if (session->account != account)
            continue;
        gauges[COUNTER_COMPILING] += session->claim.state == CLAIM_HOLDING;
        gauges[COUNTER_WAITING] += session->claim.state == CLAIM_WAITING;
    }
    TRY(survey_count(&service->catalog, &account->space, gauges));
    *counters = tally_describe(&account->tally, gauges, scratch);
    (*counters)->space = account->space.name;
    (*counters)->unshared = account->located_at > 0 && !*account->fleet_space.name;
    (*counters)->max_size = settings_quota(service->settings, account->space.name);
    return ONCECACHE_OK;
}

/* A namespace can have entries and no history. */
static Status accounts_complete(Service *service) {
    AUTO(message_free) Pb__Overview *overview = NULL;

    TRY(survey_namespaces(&service->catalog, service->settings, &overview));
    for (size_t i = 0; i < overview->n_namespaces; i++) {
        Namespace space = {{0}};
        snprintf(space.name, sizeof space.name, "%s", overview->namespaces[i]->name);
        accounts_get(&service->accounts, &space);
    }
    return ONCECACHE_OK;
}

/* With room for every namespace, and none yet. */
static Status statistics_begin(const Service *service, Scratch *scratch, Pb__Statistics **out) {
    Pb__Statistics *statistics = *out = scratch_message(scratch, &pb__statistics__descriptor);
    DiskUse disk;

    TRY(database_measure(service->catalog.database, &disk, &statistics->store_used_bytes));
    statistics->spaces = SCRATCH_LIST(scratch, HASH_COUNT(service->accounts));
    statistics->version = ONCECACHE_VERSION;
    statistics->started_ms = service->started_ms;
    statistics->store_max_size = service->settings->store_max_size;
    statistics->store_file_bytes = disk.file;
    statistics->disk_free_bytes = disk.free;
    statistics->disk_is_full = disk.free <= room_floor(service->settings, &disk);
    statistics->whole = true;
    if (service->errands.fleet) {
        statistics->fleet = fleet_describe(service->errands.fleet, scratch);
        statistics->fleet->owing = errands_owed(&service->errands);
    }
    statistics->memory_max_size = service->settings->memory_max_size;
    statistics->memory_used_bytes = service->catalog.memory.used.bytes;
    return ONCECACHE_OK;
}

static Status statistics_add(const Service *service, Account *account, Scratch *scratch,
                             Pb__Statistics *statistics) {
    return account_describe(service, account, scratch, &statistics->spaces[statistics->n_spaces++]);
}

Status statistics_of_all(Service *service, Scratch *scratch, Pb__Statistics **statistics) {
    TRY(accounts_complete(service));
    TRY(statistics_begin(service, scratch, statistics));
    for (Account *account = service->accounts; account; account = account->hh.next)
        TRY(statistics_add(service, account, scratch, *statistics));
    return ONCECACHE_OK;
}

/* The daemon's own figures would show what other users are doing. */
static void statistics_narrow(Pb__Statistics *statistics) {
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

static void accounts_zero(const Session *session, bool all) {
    const Service *service = session->service;

    for (Account *account = service->accounts; account; account = account->hh.next) {
        if (!session_sees(session, account, all) ||
            !session_may_in(session, &account->space, RIGHT_PUBLISH))
            continue;
        tally_reset(&account->tally, calendar_ms());
        account->changed = true;
    }
}

Status handle_report(Session *session) {
    AUTO(scratch_clear) Scratch scratch = {0};
    bool all = session_request(session)->report->all, zero = session_request(session)->report->zero;
    Service *service = session->service;
    Pb__Statistics *statistics;

    if (zero)
        TRY(session_require(session, RIGHT_PUBLISH));
    if (all)
        TRY(accounts_complete(service));
    TRY(statistics_begin(service, &scratch, &statistics));
    statistics->may_publish = session_may(session, RIGHT_PUBLISH);
    TRY(statistics_add(service, session->account, &scratch, statistics));
    for (Account *account = service->accounts; account; account = account->hh.next)
        if (account != session->account && session_sees(session, account, all))
            TRY(statistics_add(service, account, &scratch, statistics));
    if (!session_may(session, RIGHT_MAINTAIN))
        statistics_narrow(statistics);
    session_reply(session, REPLY(STATISTICS, statistics, statistics), NULL);
    if (zero)
        accounts_zero(session, all);
    return ONCECACHE_OK;
}

Status handle_stats(Session *session) {
    AUTO(scratch_clear) Scratch scratch = {0};
    Pb__Counters *counters;

    if (session_request(session)->stats->job_only) {
        TRY(session_require_job(session));
        counters = tally_describe(&session->job->tally, NULL, &scratch);
    } else {
        TRY(account_describe(session->service, session->account, &scratch, &counters));
    }
    session_reply(session, REPLY(COUNTERS, counters, counters), NULL);
    return ONCECACHE_OK;
}

Status handle_uncached(Session *session) {
    const char *reason = session_request(session)->uncached->reason;

    if (!text_is_word(reason))
        return error_set(ONCECACHE_E_INVALID, "the reason '%.100s' is not one word", reason);
    tally_note_uncached(&session->account->tally, reason, 1);
    session->account->changed = true;
    for (Job *job = session->job; job; job = job->outer)
        tally_note_uncached(&job->tally, reason, 1);
    session_reply_done(session, false);
    return ONCECACHE_OK;
}
