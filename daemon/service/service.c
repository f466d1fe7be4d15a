#include "daemon/service/service.h"

#include <assert.h>
#include <utlist.h>

#include "base/clock.h"
#include "base/quantity.h"
#include "base/random.h"
#include "base/text.h"
#include "daemon/service/handlers/handlers.h"
#include "daemon/service/handlers/pull.h"
#include "daemon/store/listing.h"

/* Runs only while a request is open or a lease is held. */
#define TICK_MS 50
#define HEARTBEAT_MS 250
/* A tick that is this late means that the daemon itself was not running. */
#define STALL_MS 500
#define RESOLVE_WAIT_MS 200

static void send_welcome(Session *session);

static void session_heartbeat(Session *session, uint64_t now) {
    Pb__Heartbeat heartbeat = PB__HEARTBEAT__INIT;

    if (now < session->last_heartbeat + HEARTBEAT_MS)
        return;
    session->last_heartbeat = now;
    heartbeat.waiting = session->claim.state == CLAIM_WAITING;

    const Claim *holder = heartbeat.waiting ? claim_awaited(&session->claim) : NULL;
    if (holder) {
        heartbeat.holder_pid = (uint32_t)CONTAINER_OF(holder, const Session, claim)->peer.pid;
        heartbeat.holder_ms = now - holder->since;
    }
    const Pb__Holder *remote = heartbeat.waiting && !holder
                                   ? replicator_awaited(&session->service->replicator,
                                                        &session->address, &heartbeat.holder_ms)
                                   : NULL;
    if (remote) {
        heartbeat.holder_pid = remote->pid;
        heartbeat.holder_host = remote->host;
    }
    session_send(session, REPLY(HEARTBEAT, heartbeat, &heartbeat));
}

static void on_tick(uv_timer_t *timer) {
    Service *service = CONTAINER_OF(timer, Service, tick);
    uint64_t now = uv_now(service->loop);
    Session *session, *next;
    bool any_open = false;

    if (now - service->last_tick > STALL_MS)
        leases_extend(&service->leases, now - service->last_tick);
    service->last_tick = now;

    DL_FOREACH_SAFE (service->sessions, session, next) {
        if (!request_body(session))
            continue;
        any_open = true;
        /* A holder that waits for our answer cannot renew. */
        session_touch(session);
        session_heartbeat(session, now);
        if (request_body(session)->body_case == PB__REQUEST__BODY_HELLO)
            send_welcome(session);
        else
            publish_tick(session);
    }
    leases_tick(&service->leases, now);
    if (!any_open && !service->leases.leases)
        uv_timer_stop(timer);
}

static void service_start_ticking(Service *service) {
    if (uv_is_active((uv_handle_t *)&service->tick))
        return;
    service->last_tick = uv_now(service->loop);
    uv_timer_start(&service->tick, on_tick, TICK_MS, TICK_MS);
}

/* A namespace that does not exist looks like one that is not the peer's, so none can be guessed. */
static Status namespace_enter(Session *session, const char *name) {
    Service *service = session->service;
    Namespace space;

    if (!namespace_from_name(&space, name, &session->peer) ||
        !(access_rights(service->settings, service->own_uid, &session->peer, &space) &
          RIGHT_READ)) {
        if (session->peer.on_admin_socket && !*name)
            return error_set(ONCECACHE_E_DENIED, "uid %u is not an administrator",
                             session->peer.uid);
        return error_set(ONCECACHE_E_DENIED, "there is no namespace '%.100s' that uid %u may read",
                         name, session->peer.uid);
    }
    /* An administrator reaches any name, and should hear of a mistyped one. */
    if (strncmp(space.name, "uid:", 4) != 0 && !settings_shared(service->settings, space.name) &&
        !listing_has_entries(&service->catalog, &space))
        return error_set(ONCECACHE_E_DENIED, "there is no namespace '%s'; a user's is uid:NUMBER",
                         name);
    session->space_state = namespace_states_get(&service->space_states, &space);
    resolve_fleet_namespace(service, session->space_state);
    return ONCECACHE_OK;
}

/* A reader shares no leases, so its scope is its own. */
static Status scope_format(const Session *session, char scope[ONCECACHE_SCOPE_SIZE]) {
    uint8_t instance[ONCECACHE_ID_SIZE];
    char hex[2 * ONCECACHE_ID_SIZE + 1];

    const Fleet *fleet = session->service->replicator.fleet;
    if (fleet && session_may(session, RIGHT_PUBLISH) &&
        fleet_scope(fleet, &session->space_state->fleet_space, scope))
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

/* In a fleet, a scope needs the user's name. A namespace's first greeting waits a moment for that.
 */
static void send_welcome(Session *session) {
    Pb__Welcome welcome = PB__WELCOME__INIT;
    const NamespaceState *space_state = session->space_state;
    char scope[ONCECACHE_SCOPE_SIZE];

    if (space_state->resolving && space_state->resolved_at == 0 &&
        session_now(session) < session->opened_at + RESOLVE_WAIT_MS)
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

static Status handle_hello(Session *session) {
    const Pb__Hello *hello = request_body(session)->hello;

    if (version_agreed(hello) < MAX(hello->min_version, PROTOCOL_VERSION_MIN))
        return error_set(ONCECACHE_E_PROTOCOL,
                         "the client speaks protocol versions %u to %u, and the daemon %d to %d",
                         hello->min_version, hello->max_version, PROTOCOL_VERSION_MIN,
                         PROTOCOL_VERSION_MAX);
    if (*hello->job && !text_is_word(hello->job))
        return error_set(ONCECACHE_E_INVALID, "the job '%.100s' is not one word", hello->job);

    TRY(namespace_enter(session, hello->space));
    session->job = job_enter(session->space_state, hello->job);
    text_copy_clean(session->label, sizeof session->label, hello->label);
    send_welcome(session);
    return ONCECACHE_OK;
}

static Status handle_renew(Session *session) {
    /* Hearing it was all there is to do. */
    frame_clear(&session->frame);
    return ONCECACHE_OK;
}

static const struct {
    Handler *handle;
    Right right;
} handlers[] = {
    [PB__REQUEST__BODY_HELLO] = {handle_hello, RIGHT_NONE},
    [PB__REQUEST__BODY_RENEW] = {handle_renew, RIGHT_NONE},
    [PB__REQUEST__BODY_RELEASE] = {handle_release, RIGHT_NONE},
    [PB__REQUEST__BODY_FETCH] = {handle_fetch, RIGHT_READ},
    [PB__REQUEST__BODY_LOOKUPS] = {handle_lookups, RIGHT_READ},
    [PB__REQUEST__BODY_BEGIN] = {handle_begin, RIGHT_READ},
    [PB__REQUEST__BODY_FORESEE] = {handle_foresee, RIGHT_READ},
    [PB__REQUEST__BODY_READ] = {handle_read, RIGHT_READ},
    [PB__REQUEST__BODY_LIST] = {handle_list, RIGHT_READ},
    [PB__REQUEST__BODY_STATS] = {handle_stats, RIGHT_READ},
    [PB__REQUEST__BODY_UNCACHED] = {handle_uncached, RIGHT_READ},
    [PB__REQUEST__BODY_VERIFY] = {handle_verify, RIGHT_READ},
    [PB__REQUEST__BODY_REPORT] = {handle_report, RIGHT_READ},
    [PB__REQUEST__BODY_LEASES] = {handle_leases, RIGHT_READ},
    [PB__REQUEST__BODY_MISSES] = {handle_misses, RIGHT_READ},
    [PB__REQUEST__BODY_WATCH] = {handle_watch, RIGHT_READ},
    [PB__REQUEST__BODY_LOADED] = {handle_loaded, RIGHT_READ},
    [PB__REQUEST__BODY_PULL] = {handle_pull, RIGHT_READ},
    [PB__REQUEST__BODY_REVOKE] = {handle_revoke, RIGHT_PUBLISH},
    [PB__REQUEST__BODY_COLLECT] = {handle_collect, RIGHT_PUBLISH},
    [PB__REQUEST__BODY_ATTACH] = {handle_attach, RIGHT_PUBLISH},
    [PB__REQUEST__BODY_PUBLISH] = {handle_publish, RIGHT_PUBLISH},
    [PB__REQUEST__BODY_RESUME] = {handle_resume, RIGHT_PUBLISH},
    [PB__REQUEST__BODY_REJECT] = {handle_reject, RIGHT_PUBLISH},
    [PB__REQUEST__BODY_REMOVE] = {handle_remove, RIGHT_PUBLISH},
    [PB__REQUEST__BODY_PIN] = {handle_pin, RIGHT_PUBLISH},
    [PB__REQUEST__BODY_AUDIT] = {handle_audit, RIGHT_MAINTAIN},
    [PB__REQUEST__BODY_COMPACT] = {handle_compact, RIGHT_MAINTAIN},
    [PB__REQUEST__BODY_SURVEY] = {handle_survey, RIGHT_ADMINISTER},
};

static Status request_dispatch(Session *session) {
    size_t kind = request_body(session)->body_case;

    if ((kind == PB__REQUEST__BODY_HELLO) == (session->space_state != NULL))
        return error_set(ONCECACHE_E_PROTOCOL, "a conversation has one greeting, at its start");
    TRY(session->frame.payload_status);
    if (kind >= COUNT_OF(handlers) || !handlers[kind].handle)
        return error_set(ONCECACHE_E_PROTOCOL, "this daemon does not know the request");
    if (kind != PB__REQUEST__BODY_ATTACH && session->frame.message_size > REQUEST_SIZE_MAX)
        return error_set(ONCECACHE_E_LIMIT, "the request is larger than the limit of %s",
                         size_readable(REQUEST_SIZE_MAX).text);
    TRY(session_require(session, handlers[kind].right));
    return handlers[kind].handle(session);
}

bool service_handle(Session *session, Frame *frame) {
    assert(!request_body(session));
    session->frame = *frame;
    *frame = (Frame){0};
    session->opened_at = session->last_heartbeat = session_now(session);

    session->fleet_answer = NULL;
    session->turns = 0;

    Status status = request_dispatch(session);
    if (status < 0)
        request_reply_error(session, status);
    if (request_body(session) || session->claim.state != CLAIM_IDLE)
        service_start_ticking(session->service);
    return session->space_state != NULL;
}

void session_touch(Session *session) {
    leases_renew(&session->claim, session_now(session));
}

void service_disconnect(Session *session) {
    session->transport = NULL;
    session_unref(session);
}

static void on_catalog_event(void *context, const Address *address, Counter event) {
    static const Pb__Absence__Cause causes[COUNTER_COUNT] = {
        [COUNTER_EVICTIONS] = PB__ABSENCE__CAUSE__EVICTED_FOR_ROOM,
        [COUNTER_EVICTIONS_DISK] = PB__ABSENCE__CAUSE__EVICTED_FOR_DISK,
        [COUNTER_EVICTIONS_QUOTA] = PB__ABSENCE__CAUSE__EVICTED_FOR_QUOTA,
        [COUNTER_EVICTIONS_GC] = PB__ABSENCE__CAUSE__EVICTED_BY_GC,
        [COUNTER_EXPIRED] = PB__ABSENCE__CAUSE__EXPIRED,
        [COUNTER_DAMAGED] = PB__ABSENCE__CAUSE__DAMAGED,
        [COUNTER_NEVER_WRITTEN] = PB__ABSENCE__CAUSE__NEVER_WRITTEN,
    };
    NamespaceState *space_state =
        namespace_states_get(&((Service *)context)->space_states, &address->space);

    space_state->stats.counters[event]++;
    space_state->stats.counters[COUNTER_EVICTIONS] +=
        event > COUNTER_EVICTIONS && event <= COUNTER_EVICTIONS_GC;
    space_state->changed = true;
    if (causes[event])
        namespace_record_absence(space_state, address, causes[event], NULL);
}

static void on_saved(void *context, const Address *address) {
    replicator_saved(&((Service *)context)->replicator, address);
}

static void on_lease_end(LeaseTable *table, const Address *address, unsigned deaths,
                         const char *failure) {
    replicator_lease_ended(&CONTAINER_OF(table, Service, leases)->replicator, address, deaths,
                           failure);
}

static void on_fleet_count(void *context, const Namespace *space, Counter counter,
                           uint64_t amount) {
    NamespaceState *state = namespace_states_get(&((Service *)context)->space_states, space);

    state->stats.counters[counter] += amount;
    state->changed |= amount > 0;
}

static uint32_t claim_pid(const Claim *claim) {
    return (uint32_t)CONTAINER_OF(claim, const Session, claim)->peer.pid;
}

Status service_open(Service *service, uv_loop_t *loop, const Settings *settings) {
    *service = (Service){
        .loop = loop,
        .settings = settings,
        .own_uid = geteuid(),
        .started_ms = calendar_ms(),
        .leases = {.ttl = settings->lease_ttl_ms,
                   .on_verdict = fetch_on_verdict,
                   .on_end = on_lease_end},
    };
    TRY(random_fill(service->instance, sizeof service->instance));
    TRY(catalog_open(&service->catalog, loop, settings, on_catalog_event, service));
    service->catalog.on_saved = on_saved;
    stats_file_open(&service->stats_file, loop, settings, &service->space_states);
    metrics_file_open(&service->metrics, service);
    uv_timer_init(loop, &service->tick);
    return replicator_open(&service->replicator, loop, settings, &service->catalog,
                           &service->leases, (FleetHooks){on_fleet_count, claim_pid, service});
}

void service_configure(Service *service, const HmacKeys *secrets) {
    if (service->replicator.fleet)
        fleet_configure(service->replicator.fleet, service->settings, secrets);
    service->leases.ttl = service->settings->lease_ttl_ms;
    catalog_configure(&service->catalog, service->settings);
    metrics_file_configure(&service->metrics);
}

void service_stop(Service *service) {
    service->stopping = true;
    replicator_stop(&service->replicator);
    uv_close((uv_handle_t *)&service->tick, NULL);
    stats_file_stop(&service->stats_file);
    metrics_file_stop(&service->metrics);
}

void service_close(Service *service) {
    replicator_close(&service->replicator);
    catalog_drain(&service->catalog);
    /* While the store's lock is still ours. */
    stats_file_save(&service->stats_file, service->loop);
    uv_run(service->loop, UV_RUN_DEFAULT);
    catalog_close(&service->catalog);
    assert(!service->sessions && !service->leases.leases);
    rejections_clear(&service->rejections);
    namespace_states_clear(&service->space_states);
}
