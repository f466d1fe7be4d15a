#include "daemon/service/handlers/pull.h"

#include <ctype.h>

#include "base/clock.h"
#include "base/text.h"
#include "daemon/runtime/allocate.h"
#include "daemon/service/handlers/handlers.h"

/* How long a user's name is believed. */
#define LOCATED_MS 60000

static void on_answer(Asker *asker, const char *answer) {
    AUTO(session_unref) Session *session = CONTAINER_OF(asker, Session, asker);

    session->fleet_answer = answer;
    if (session->transport)
        session->after_fleet(session);
}

bool session_ask_fleet(Session *session, Asker question, FleetResume *resume) {
    session->asker = question;
    session->asker.done = on_answer;
    session->asker.pid = (uint32_t)session->peer.pid;
    session->after_fleet = resume;
    session->fleet_answer =
        errands_ask(&session->service->errands, &session->address, &session->asker);
    if (!session->fleet_answer)
        session_ref(session);
    return !session->fleet_answer;
}

/* ---- Locating ---- */

typedef struct Locating {
    Task task;
    Account *account;
    Choice match_users;
    FleetSpace found;
} Locating;

static Status locate_work(Task *task) {
    Locating *locating = CONTAINER_OF(task, Locating, task);

    locating->found = fleet_space_of(&locating->account->space, locating->match_users);
    return ONCECACHE_OK;
}

static void locate_done(Task *task, Status status) {
    AUTO(free) Locating *locating = CONTAINER_OF(task, Locating, task);

    (void)status;
    locating->account->fleet_space = locating->found;
    locating->account->located_at = steady_ms();
    locating->account->locating = false;
}

void account_locate(Service *service, Account *account) {
    const Fleet *fleet = service->errands.fleet;

    if (!fleet || account->locating ||
        (account->located_at && steady_ms() < account->located_at + LOCATED_MS))
        return;

    Locating *locating = NEW(Locating);
    *locating = (Locating){.account = account, .match_users = fleet->settings.match_users};
    account->locating = true;
    task_start(&locating->task, service->loop, NULL, 0, locate_work, locate_done);
}

/* ---- Pull ---- */

typedef struct Search {
    Trip trip;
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
    const char *answer = session->fleet_answer;

    if (!answer)
        session_reply_done(session, false);
    else if (strcmp(answer, "down") == 0 || strcmp(answer, "busy") == 0)
        session_reply_error(session, error_down());
    else
        session_reply_miss(session);
}

static void pull_start(Session *session) {
    /* A reader may not change what others hit. */
    bool refreshes = session_request(session)->pull->refresh && session_may(session, RIGHT_PUBLISH);

    if (!session_ask_fleet(session, (Asker){.token = "", .refreshes = refreshes}, pull_conclude))
        pull_conclude(session);
}

static Status search_work(Trip *trip, Engine *engine) {
    Search *search = CONTAINER_OF(trip, Search, trip);
    FleetSpace space = fleet_space_of(&search->space, engine->site->settings->match_users);

    if (*space.name)
        failure_keep(&search->result,
                     engine->site->kind->find(engine, slot_name(&space, search->prefix).text,
                                              search->found));
    /* An engine that will not be searched still serves jobs. */
    return search->result.status == ONCECACHE_E_UNAVAILABLE ? ONCECACHE_E_UNAVAILABLE
                                                            : ONCECACHE_OK;
}

static void search_done(Trip *trip, Status status) {
    AUTO(free) Search *search = CONTAINER_OF(trip, Search, trip);
    AUTO(session_unref) Session *session = search->session;
    char hex[DIGEST_HEX_SIZE];

    if (status < 0 || failure_raise(&search->result) < 0)
        session_reply_error(
            session, error_set(ONCECACHE_E_STORE, "cannot search the fleet: %s", error_message()));
    else if (*search->found[1])
        session_reply_error(session,
                            error_set(ONCECACHE_E_INVALID,
                                      "several keys of the fleet start with %s; give more digits",
                                      search->prefix));
    else if (slot_name_digest(search->found[0], session->address.digest) &&
             strncmp(hex_encode(hex, session->address.digest, DIGEST_SIZE), search->prefix,
                     strlen(search->prefix)) == 0)
        pull_start(session);
    else
        session_reply_miss(session);
}

Status handle_pull(Session *session) {
    const char *prefix = session_request(session)->pull->prefix;
    Fleet *fleet = session->service->errands.fleet;

    session->address = (Address){.space = session->account->space};
    int digits = hex_decode(session->address.digest, DIGEST_SIZE, prefix);
    if (digits <= 0)
        return error_set(ONCECACHE_E_INVALID, "malformed key '%.80s'", prefix);
    if (fleet && !fleet_is_up(fleet))
        return error_down();
    if (!fleet) {
        session_reply_miss(session);
    } else if (digits == 2 * DIGEST_SIZE) {
        pull_start(session);
    } else {
        Search *search = NEW(Search);
        *search = (Search){{.work = search_work, .done = search_done},
                           session_ref(session),
                           session->address.space};
        for (int i = 0; i < digits; i++)
            search->prefix[i] = (char)tolower((unsigned char)prefix[i]);
        fleet_send(fleet, &search->trip);
    }
    return ONCECACHE_OK;
}
