#include "base/clock.h"
#include "base/text.h"
#include "daemon/service/handlers/handlers.h"
#include "daemon/service/handlers/pull.h"
#include "daemon/service/telemetry/request_stats.h"

static Status fetch_try(Session *session);

static void fetch_retry(Session *session) {
    /* Its rights may have been taken away while it waited. */
    Status status = session_require(session, RIGHT_READ);

    if (status >= 0)
        status = fetch_try(session);
    if (status < 0)
        request_reply_error(session, status);
}

static void reply_lease(Session *session) {
    Pb__Lease lease = PB__LEASE__INIT;

    lease.ttl_ms = session->service->leases.ttl;
    request_reply(session, REPLY(LEASE, lease, &lease), NULL);
}

static void reply_pass(Session *session, Pb__Pass__Reason reason, const char *message) {
    Pb__Pass pass = PB__PASS__INIT;

    pass.reason = reason;
    if (message)
        pass.message = (char *)message;
    request_reply(session, REPLY(PASS, pass, &pass), NULL);
}

static void fetch_pass(Session *session, Pb__Pass__Reason reason, Counter counter,
                       const char *message) {
    request_stats_pass(session, counter);
    reply_pass(session, reason, message);
}

Pb__Hit hit_describe(const Entry *entry) {
    Pb__Hit hit = PB__HIT__INIT;

    hit.id = entry->info->id;
    hit.parts = entry->info->parts;
    hit.n_parts = entry->info->n_parts;
    hit.compile_ns = entry->info->compile_ns;
    return hit;
}

static void fetch_hit(Session *session, const Entry *entry) {
    Pb__Hit hit = hit_describe(entry);

    request_stats_hit(session, request_body(session)->fetch, entry);
    request_reply(session, REPLY(HIT, hit, &hit), entry->required);
}

static void on_loaded(Waiter *waiter, Entry *entry, Status status) {
    AUTO(session_unref) Session *session = CONTAINER_OF(waiter, Session, waiter);

    if (!session->transport)
        return;
    if (status == ONCECACHE_OK)
        fetch_hit(session, entry);
    else if (status == ONCECACHE_MISS)
        fetch_retry(session);
    else
        request_reply_error(session, status);
}

static void fetch_miss(Session *session, const Pb__Fetch *fetch) {
    FleetWaiter question = {.token = fetch->token,
                            .wants_lease = !fetch->lookup && session_may(session, RIGHT_PUBLISH)};

    if (fetch->brief) {
        request_reply_miss(session);
        return;
    }
    if (!session->fleet_answer && !name_is_local(fetch->key->name) &&
        session_ask_fleet(session, question, fetch_retry))
        return;
    if (fetch->lookup) {
        request_stats_lookup_missed(session, fetch);
        request_reply_miss(session);
        return;
    }
    if (!session_may(session, RIGHT_PUBLISH)) {
        fetch_pass(session, PB__PASS__REASON__READ_ONLY, COUNTER_PASSES_READ_ONLY, NULL);
        return;
    }
    bool waits = !session->ruled_out || session->turns < LEASE_TURNS_MAX;
    leases_request(&session->service->leases, &session->claim, &session->address,
                   session_now(session), time_after(session->opened_at, waits ? fetch->wait_ms : 0),
                   fetch->hold_back);
    if (session->claim.state == CLAIM_WAITING)
        request_stats_wait_began(session);
}

static Status fetch_try(Session *session) {
    AUTO(entry_unref) Entry *entry = NULL;
    const Pb__Fetch *fetch = request_body(session)->fetch;
    Service *service = session->service;

    if (!fetch->lookup &&
        rejections_block(&service->rejections, &session->address, session_now(session))) {
        if (fetch->brief)
            request_reply_miss(session);
        else
            fetch_pass(session, PB__PASS__REASON__REJECTED, COUNTER_PASSES_REJECTED, NULL);
        return ONCECACHE_OK;
    }
    TRY(catalog_find(&service->catalog, &session->address, &entry));
    session->ruled_out = entry && !entry_suits_token(entry, fetch->token);
    if (entry && !session->ruled_out) {
        session_ref(session)->waiter.done = on_loaded;
        catalog_load(&service->catalog, entry, &session->space_state->lane, &session->waiter);
    } else {
        fetch_miss(session, fetch);
    }
    return ONCECACHE_OK;
}

static Status claim_require_idle(const Session *session) {
    if (session->claim.state != CLAIM_IDLE)
        return error_set(ONCECACHE_E_INVALID, "this connection already holds a lease");
    return ONCECACHE_OK;
}

Status token_check(const char *token) {
    if (strlen(token) > WORD_MAX)
        return error_set(ONCECACHE_E_INVALID, "the token is longer than %d bytes", WORD_MAX);
    return ONCECACHE_OK;
}

Status handle_fetch(Session *session) {
    const Pb__Fetch *fetch = request_body(session)->fetch;

    if (!fetch->key)
        return error_set(ONCECACHE_E_INVALID, "the fetch has no key");
    TRY(token_check(fetch->token));
    if (!fetch->lookup)
        TRY(claim_require_idle(session));
    TRY(request_set_address(session, fetch->key->digest));
    request_stats_start(session);
    return fetch_try(session);
}

void fetch_on_verdict(Claim *claim, Verdict verdict, const char *message) {
    Session *session = CONTAINER_OF(claim, Session, claim);

    request_stats_wait_ended(session);
    switch (verdict) {
    case VERDICT_LEASE:
        request_stats_lease(session);
        reply_lease(session);
        break;
    case VERDICT_PUBLISHED:
        /* Whoever held the key before a restart has had its say. */
        request_body(session)->fetch->hold_back = false;
        session->fleet_answer = NULL;
        session->turns++;
        fetch_retry(session);
        break;
    case VERDICT_NO_WAIT:
        fetch_pass(session, PB__PASS__REASON__NO_WAIT, COUNTER_PASSES_NO_WAIT, NULL);
        break;
    case VERDICT_DEADLINE:
        fetch_pass(session, PB__PASS__REASON__DEADLINE, COUNTER_PASSES_DEADLINE, NULL);
        break;
    case VERDICT_HOLDER_FAILED:
        fetch_pass(session, PB__PASS__REASON__HOLDER_FAILED, COUNTER_PASSES_HOLDER_FAILED, message);
        break;
    case VERDICT_HOLDERS_DIED:
        fetch_pass(session, PB__PASS__REASON__HOLDERS_DIED, COUNTER_PASSES_HOLDERS_DIED, NULL);
        break;
    case VERDICT_EXPIRED:
        log_info("pid %d went silent, and lost its lease", session->peer.pid);
        session_count(session, COUNTER_HOLDER_TIMEOUTS, 1);
        break;
    }
}

Status handle_resume(Session *session) {
    const Pb__Resume *resume = request_body(session)->resume;

    TRY(claim_require_idle(session));
    TRY(request_set_address(session, resume->digest));
    request_stats_compile_began(session, resume->name);
    if (leases_resume(&session->service->leases, &session->claim, &session->address,
                      session_now(session))) {
        if (!name_is_local(resume->name))
            replicator_resumed(&session->service->replicator, &session->address);
        reply_lease(session);
    } else {
        reply_pass(session, PB__PASS__REASON__NO_WAIT, NULL);
    }
    return ONCECACHE_OK;
}

Status handle_release(Session *session) {
    const Pb__Release *release = request_body(session)->release;
    LeaseTable *leases = &session->service->leases;
    bool held = session->claim.state == CLAIM_HOLDING;
    char message[REMARK_MAX + 1];

    text_copy_clean(message, sizeof message, release->message);
    attached_unref(take(session->staged));
    request_stats_compile_abandoned(session,
                                    release->failed ? PB__ABSENCE__CAUSE__COMPILE_FAILED
                                                    : PB__ABSENCE__CAUSE__HOLDER_GAVE_UP,
                                    message);
    if (release->failed)
        leases_fail(leases, &session->claim, message);
    else
        leases_give_up(leases, &session->claim, session_now(session));
    request_reply_done(session, !held);
    return ONCECACHE_OK;
}
