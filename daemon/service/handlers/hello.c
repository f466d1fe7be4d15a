/*
 * The first request of each connection. It agrees on a protocol version, checks that the client may
 * read the namespace, joins the job, counts what the client did without a daemon, and replies with
 * a Welcome. A bad version, job name or namespace closes the connection.
 *
 * The Welcome carries a scope: a text that is equal for clients that share entries and leases. In a
 * fleet the scope depends on the user's name. Looking that up can block, so it runs on the thread
 * pool, and a namespace's first Hello waits for it briefly before it settles for a local scope.
 */
#include "base/random.h"
#include "base/text.h"
#include "daemon/service/handlers/handlers.h"
#include "daemon/service/service_state.h"
#include "daemon/service/telemetry/processes.h"

/* How long a Hello waits for the first lookup. */
#define RESOLVE_WAIT_MS 200

/* A missing namespace gives the same error as a forbidden one, so names cannot be probed. */
static Status namespace_enter(Session *session, const char *name) {
    Service *service = session->service;
    Namespace space;

    if (!namespace_from_name(&space, name, &session->peer) ||
        !session_may_in(session, &space, RIGHT_READ)) {
        if (session->peer.on_admin_socket && !*name)
            return error_set(ONCECACHE_E_DENIED, "uid %u is not an administrator",
                             session->peer.uid);
        return error_set(ONCECACHE_E_DENIED, "there is no namespace '%.100s' that uid %u may read",
                         name, session->peer.uid);
    }
    /* An administrator may enter any namespace, so refuse a name that is probably mistyped. */
    if (strncmp(space.name, "uid:", 4) != 0 && !settings_shared(service->settings, space.name) &&
        !namespaces_find(service->namespaces, &space))
        return error_set(ONCECACHE_E_DENIED, "there is no namespace '%s'; a user's is uid:NUMBER",
                         name);
    session->space_state = namespaces_get(&service->namespaces, &space);
    fleet_space_enter(service->fleet, &space);
    return ONCECACHE_OK;
}

/* A client that may only read takes no leases, so it gets a random scope of its own. */
static Status scope_format(const Session *session, char scope[ONCECACHE_SCOPE_SIZE]) {
    uint8_t instance[ONCECACHE_ID_SIZE];
    char hex[2 * ONCECACHE_ID_SIZE + 1];

    if (session_may(session, RIGHT_PUBLISH) &&
        fleet_scope(session->service->fleet, &session->space_state->space, scope))
        return ONCECACHE_OK;
    memcpy(instance, session->service->instance, sizeof instance);
    if (!session_may(session, RIGHT_PUBLISH))
        TRY(random_fill(instance, sizeof instance));
    snprintf(scope, ONCECACHE_SCOPE_SIZE, "%s/%s", hex_encode(hex, instance, sizeof instance),
             session->space_state->space.name);
    return ONCECACHE_OK;
}

static uint32_t version_agreed(const Pb__Hello *hello) {
    return MIN(hello->max_version, PROTOCOL_VERSION_MAX);
}

/* Replies, unless the user's name is still being looked up; the next tick then tries again. */
static void send_welcome(Session *session) {
    Pb__Welcome welcome = PB__WELCOME__INIT;
    char scope[ONCECACHE_SCOPE_SIZE];

    if (fleet_space_sharing(session->service->fleet, &session->space_state->space) ==
            SHARING_PENDING &&
        session_now(session) < session->request->opened_at + RESOLVE_WAIT_MS)
        return;
    if (scope_format(session, scope) < 0) {
        request_reply_error(session, ONCECACHE_E_SYSTEM);
        return;
    }
    welcome.version = version_agreed(request_body(session)->hello);
    welcome.admin_socket = (char *)session->service->settings->admin_socket;
    welcome.scope = scope;
    welcome.heartbeat_ms = HEARTBEAT_MS;
    request_reply(session, REPLY(WELCOME, welcome, &welcome), NULL);
}

Status handle_hello(Session *session) {
    const Pb__Hello *hello = request_body(session)->hello;

    if (version_agreed(hello) < MAX(hello->min_version, PROTOCOL_VERSION_MIN))
        return error_set(ONCECACHE_E_PROTOCOL,
                         "the client speaks protocol versions %u to %u, and the daemon %d to %d; "
                         "upgrade the older one",
                         hello->min_version, hello->max_version, PROTOCOL_VERSION_MIN,
                         PROTOCOL_VERSION_MAX);
    if (*hello->job)
        TRY(text_require_word("job", hello->job));

    TRY(namespace_enter(session, hello->space));
    session->job = job_enter(session->space_state, hello->job);
    text_copy_clean(session->label, sizeof session->label, hello->label);
    process_enter(session, hello);
    if (hello->fallbacks > 0 || hello->publishes_failed > 0) {
        session_count(session, COUNTER_FALLBACKS, hello->fallbacks);
        session_count(session, COUNTER_PUBLISHES_FAILED, hello->publishes_failed);
    }
    session->request->on_tick = send_welcome;
    send_welcome(session);
    return ONCECACHE_OK;
}
