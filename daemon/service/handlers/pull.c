/*
 * Pull: downloads one entry from the fleet, for a command that names a key which this host lacks,
 * or wants the fleet's copy. A prefix of a key is first completed by searching the engine, on a
 * fleet thread. The reply is Done if the entry has come, Miss if the fleet has none, and an error
 * if the fleet is down or the prefix is ambiguous.
 */
#include <ctype.h>

#include "base/text.h"
#include "daemon/runtime/allocate.h"
#include "daemon/service/handlers/handlers.h"
#include "daemon/service/service_state.h"

typedef struct Search {
    IoJob io_job;
    Session *session;
    Namespace space;
    char prefix[DIGEST_HEX_SIZE];
    char found[2][ENGINE_NAME_SIZE];
    Failure result;
} Search;

static Status error_down(void) {
    return error_set(ONCECACHE_E_STORE,
                     "the fleet cannot be asked now; `oncecache doctor` says why");
}

static void pull_conclude(Session *session) {
    const FleetWait *wait = session->request->state;
    const char *answer = wait->answer;

    if (!answer)
        request_reply_done(session, false);
    else if (strcmp(answer, "down") == 0 || strcmp(answer, "busy") == 0)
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

static Status search_work(IoJob *io_job, EngineConn *conn) {
    Search *search = CONTAINER_OF(io_job, Search, io_job);
    FleetSpace space = fleet_space_of(&search->space, conn->engine->settings->match_users);

    if (*space.name)
        failure_keep(
            &search->result,
            conn->engine->ops->find(conn, slot_name(&space, search->prefix).text, search->found));
    /* Only an unreachable engine counts as an outage. One that refuses a search still serves jobs.
     */
    return search->result.status == ONCECACHE_E_UNAVAILABLE ? ONCECACHE_E_UNAVAILABLE
                                                            : ONCECACHE_OK;
}

static void search_done(IoJob *io_job, Status status) {
    AUTO(free) Search *search = CONTAINER_OF(io_job, Search, io_job);
    AUTO(session_unref) Session *session = search->session;
    char hex[DIGEST_HEX_SIZE];

    if (status < 0 || failure_raise(&search->result) < 0)
        request_reply_error(
            session, error_set(ONCECACHE_E_STORE, "cannot search the fleet: %s", error_message()));
    else if (*search->found[1])
        request_reply_error(session,
                            error_set(ONCECACHE_E_INVALID,
                                      "several keys of the fleet start with %s; give more digits",
                                      search->prefix));
    else if (slot_name_digest(search->found[0], session->request->address.digest) &&
             strncmp(hex_encode(hex, session->request->address.digest, DIGEST_SIZE), search->prefix,
                     strlen(search->prefix)) == 0)
        pull_start(session);
    else
        request_reply_miss(session);
}

Status handle_pull(Session *session) {
    const char *prefix = request_body(session)->pull->prefix;
    Fleet *fleet = session->service->replicator.fleet;

    session->request->address = (Address){.space = session->space_state->space};
    int digits = hex_decode(session->request->address.digest, DIGEST_SIZE, prefix);
    if (digits <= 0)
        return error_set(ONCECACHE_E_INVALID, "malformed key '%.80s'", prefix);
    if (fleet && !fleet_is_up(fleet))
        return error_down();
    if (!fleet) {
        request_reply_miss(session);
    } else if (digits == 2 * DIGEST_SIZE) {
        pull_start(session);
    } else {
        Search *search = NEW(Search);
        *search = (Search){{.work = search_work, .done = search_done},
                           session_ref(session),
                           session->request->address.space};
        for (int i = 0; i < digits; i++)
            search->prefix[i] = (char)tolower((unsigned char)prefix[i]);
        fleet_send(fleet, &search->io_job);
    }
    return ONCECACHE_OK;
}
