/* The requests that are about the fleet alone: Pull, Flush and Probe. */
#include "base/text.h"
#include "daemon/service/handlers/handlers.h"
#include "daemon/service/prefetch.h"
#include "daemon/service/service_state.h"

static Status error_down(void) {
    return error_set(ONCECACHE_E_STORE, "the fleet is unavailable; `oncecache doctor` says why");
}

/*
 * ---- Pull ----
 *
 * Downloads one entry, for a command that names a key which this host lacks, or wants the fleet's
 * copy. A prefix of a key is first completed by searching the engine. The reply is Done if the
 * entry has come, Miss if the fleet has none, and an error if it cannot tell or the prefix is
 * ambiguous.
 */

static void pull_conclude(Session *session) {
    const FleetWait *wait = session->request->state;
    const char *answer = wait->answer;

    if (!answer)
        request_reply_done(session, false);
    else if (strcmp(answer, ANSWER_DOWN) == 0 || strcmp(answer, ANSWER_BUSY) == 0 ||
             strcmp(answer, ANSWER_FAILED) == 0)
        request_reply_error(session, error_down());
    else
        request_reply_miss(session);
}

static void pull_start(Session *session) {
    FleetWait *wait = request_state_new(session, sizeof *wait);
    /* A reader may not replace the entry that others hit. */
    bool refreshes = request_body(session)->pull->refresh && session_may(session, RIGHT_PUBLISH);

    if (!fleet_wait_start(wait, session, (FleetWaiter){.token = "", .refreshes = refreshes},
                          pull_conclude))
        pull_conclude(session);
}

static void on_searched(void *context, Status status, const uint8_t digest[DIGEST_SIZE]) {
    AUTO(session_unref) Session *session = context;

    if (status < 0) {
        request_reply_error(
            session, error_set(ONCECACHE_E_STORE, "cannot search the fleet: %s", error_message()));
    } else if (status == STATUS_CONFLICT) {
        request_reply_error(session,
                            error_set(ONCECACHE_E_INVALID,
                                      "several keys of the fleet start with %s; give more digits",
                                      request_body(session)->pull->prefix));
    } else if (status == ONCECACHE_OK) {
        memcpy(session->request->address.digest, digest, DIGEST_SIZE);
        pull_start(session);
    } else {
        request_reply_miss(session);
    }
}

Status handle_pull(Session *session) {
    const char *prefix = request_body(session)->pull->prefix;
    Address *address = &session->request->address;
    Fleet *fleet = session->service->fleet;

    *address = (Address){.space = session->space_state->space};
    int digits = hex_decode(address->digest, DIGEST_SIZE, prefix);
    if (digits <= 0)
        return error_set(ONCECACHE_E_INVALID, "malformed key '%.80s'", prefix);
    if (!fleet)
        request_reply_miss(session);
    else if (digits == 2 * DIGEST_SIZE && fleet_is_up(fleet))
        pull_start(session);
    else if (fleet_search(fleet, &address->space, prefix, on_searched, session))
        session_ref(session);
    else
        return error_down();
    return ONCECACHE_OK;
}

/* ---- Flush ---- */

static void flush_poll(Session *session) {
    Pb__Flushed flushed = PB__FLUSHED__INIT;
    FleetFlush *flush = session->request->state;

    flushed.timed_out = !fleet_flush_is_over(flush);
    if (flushed.timed_out &&
        session_now(session) - session->request->opened_at < request_body(session)->flush->wait_ms)
        return;
    flushed.unsent = fleet_flush_unsent(flush);
    request_reply(session, REPLY(FLUSHED, flushed, &flushed), NULL);
}

Status handle_flush(Session *session) {
    session->request->state =
        fleet_flush_begin(session->service->fleet, &session->space_state->space,
                          session->job ? session->job->name : "", prefetch_routine_used(session));
    if (request_body(session)->flush->wait_ms > 0)
        prefetch_end(session);
    session->request->on_tick = flush_poll;
    flush_poll(session);
    return ONCECACHE_OK;
}

/* ---- Probe ---- */

static void on_probed(void *context, Status status) {
    AUTO(session_unref) Session *session = context;

    /* The engine's status would tell the client that the daemon itself is unavailable. */
    if (status < 0)
        request_reply_error(session, ONCECACHE_E_STORE);
    else if (status == ONCECACHE_MISS)
        request_reply_miss(session);
    else
        request_reply_done(session, false);
}

Status handle_probe(Session *session) {
    if (!fleet_round_trip(session->service->fleet, &session->space_state->space, on_probed,
                          session))
        return error_set(ONCECACHE_E_STORE, "this daemon cannot write to a fleet now");
    session_ref(session);
    return ONCECACHE_OK;
}
