/*
 * The life of a session and of its requests.
 *
 * 1. service_connect() makes a session for a client that the server has admitted.
 * 2. service_handle() opens a request, checks its place in the conversation, its size and the
 *    client's rights, and calls its handler. If any of those fails, the client gets an Error. Only
 *    an error before the Hello has succeeded closes the connection.
 * 3. While a request is open or a lease is held, a timer sends heartbeats, applies the handlers'
 *    timeouts, and expires leases.
 * 4. Once the client has gone and no work for it is in flight, session_destroy() hands its lease to
 *    the next waiter and releases all that it held.
 *
 * This file also connects the catalog, the lease table and the fleet, through their callbacks.
 */
#include "daemon/service/service.h"

#include <assert.h>
#include <utlist.h>

#include "base/clock.h"
#include "base/quantity.h"
#include "base/random.h"
#include "daemon/runtime/allocate.h"
#include "daemon/service/handlers/handlers.h"
#include "daemon/service/prefetch.h"
#include "daemon/service/telemetry/processes.h"
#include "daemon/service/telemetry/request_stats.h"
#include "daemon/service/telemetry/trace.h"

/* The timer runs only while a request is open or a lease exists, so an idle daemon sleeps. */
#define TICK_MS 50
/* After a tick this late the daemon itself was stalled, which must not cost anyone a lease. */
#define STALL_MS 500

/* Tells the client that the daemon is alive and, if it waits for a compile, whose that is. */
static void session_heartbeat(Session *session, uint64_t now) {
    Pb__Heartbeat heartbeat = PB__HEARTBEAT__INIT;

    if (now < session->request->last_heartbeat + HEARTBEAT_MS)
        return;
    session->request->last_heartbeat = now;
    heartbeat.waiting = session->claim.state == CLAIM_WAITING;

    const Claim *holder = heartbeat.waiting ? claim_awaited(&session->claim) : NULL;
    if (holder) {
        heartbeat.holder_pid = (uint32_t)claim_session(holder)->peer.pid;
        heartbeat.holder_ms = now - holder->since;
    }
    FleetHolder remote = {NULL};
    if (heartbeat.waiting && !holder)
        remote = fleet_awaited(session->service->fleet, &session->request->address);
    if (remote.host) {
        heartbeat.holder_pid = remote.pid;
        heartbeat.holder_host = (char *)remote.host;
        heartbeat.holder_ms = remote.for_ms;
    }
    session_send(session, REPLY(HEARTBEAT, heartbeat, &heartbeat), NULL, false);
}

static void on_tick(uv_timer_t *timer) {
    Service *service = CONTAINER_OF(timer, Service, tick);
    uint64_t now = uv_now(service->loop);
    Session *session, *next;
    bool any_open = false;

    uint64_t gap = now - service->last_tick;
    if (gap > STALL_MS)
        leases_extend(&service->leases, gap);
    service->last_tick = now;

    DL_FOREACH_SAFE (service->sessions, session, next) {
        if (!session->request)
            continue;
        any_open = true;
        /* A holder cannot send a Renew while it waits for our reply. */
        session_touch(session);
        session_heartbeat(session, now);
        session->request->ticked_ms += MIN(gap, TICK_MS);
        if (session->request->on_tick)
            session->request->on_tick(session);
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

static Status handle_renew(Session *session) {
    /* The server has called session_touch() already, and a Renew has no reply. */
    request_close(session);
    return ONCECACHE_OK;
}

/* For each kind of request: its handler, and the right that it needs in the namespace. */
static const struct {
    Handler *handle;
    Right right;
    bool takes_memory; /* for entries, as a job's requests do and a health probe's do not */
} handlers[] = {
    [PB__REQUEST__BODY_HELLO] = {handle_hello, RIGHT_NONE},
    [PB__REQUEST__BODY_RENEW] = {handle_renew, RIGHT_NONE},
    [PB__REQUEST__BODY_RELEASE] = {handle_release, RIGHT_NONE},
    [PB__REQUEST__BODY_FETCH] = {handle_fetch, RIGHT_READ, true},
    [PB__REQUEST__BODY_LOOKUPS] = {handle_lookups, RIGHT_READ, true},
    [PB__REQUEST__BODY_PEEKS] = {handle_peeks, RIGHT_READ},
    [PB__REQUEST__BODY_BEGIN] = {handle_begin, RIGHT_READ, true},
    [PB__REQUEST__BODY_FORESEE] = {handle_foresee, RIGHT_READ, true},
    [PB__REQUEST__BODY_READ] = {handle_read, RIGHT_READ, true},
    [PB__REQUEST__BODY_LIST] = {handle_list, RIGHT_READ},
    [PB__REQUEST__BODY_STATS] = {handle_stats, RIGHT_READ},
    [PB__REQUEST__BODY_UNCACHED] = {handle_uncached, RIGHT_READ},
    [PB__REQUEST__BODY_UNCACHED_PROGRAM] = {handle_uncached_program, RIGHT_READ},
    [PB__REQUEST__BODY_TIMING] = {handle_timing, RIGHT_READ},
    [PB__REQUEST__BODY_ACTIVITY] = {handle_activity, RIGHT_READ},
    [PB__REQUEST__BODY_SHARED] = {handle_shared, RIGHT_READ},
    [PB__REQUEST__BODY_COMPARED] = {handle_compared, RIGHT_READ},
    [PB__REQUEST__BODY_VERIFY] = {handle_verify, RIGHT_READ},
    [PB__REQUEST__BODY_REPORT] = {handle_report, RIGHT_READ},
    [PB__REQUEST__BODY_LEASES] = {handle_leases, RIGHT_READ},
    [PB__REQUEST__BODY_MISSES] = {handle_misses, RIGHT_READ},
    [PB__REQUEST__BODY_WATCH] = {handle_watch, RIGHT_READ},
    [PB__REQUEST__BODY_LOADED] = {handle_loaded, RIGHT_READ},
    [PB__REQUEST__BODY_PULL] = {handle_pull, RIGHT_READ, true},
    [PB__REQUEST__BODY_FLUSH] = {handle_flush, RIGHT_READ},
    [PB__REQUEST__BODY_PROBE] = {handle_probe, RIGHT_PUBLISH},
    [PB__REQUEST__BODY_REVOKE] = {handle_revoke, RIGHT_PUBLISH},
    [PB__REQUEST__BODY_COLLECT] = {handle_collect, RIGHT_PUBLISH},
    [PB__REQUEST__BODY_ATTACH] = {handle_attach, RIGHT_PUBLISH, true},
    [PB__REQUEST__BODY_PUBLISH] = {handle_publish, RIGHT_PUBLISH, true},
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
    TRY(session->request->frame.payload_status);
    if (kind >= COUNT_OF(handlers) || !handlers[kind].handle)
        return error_set(ONCECACHE_E_PROTOCOL, "this daemon does not know the request");
    if (kind != PB__REQUEST__BODY_ATTACH && session->request->frame.message_size > REQUEST_SIZE_MAX)
        return error_set(ONCECACHE_E_LIMIT, "the request is larger than the limit of %s",
                         size_readable(REQUEST_SIZE_MAX).text);
    TRY(session_require(session, handlers[kind].right));
    if (handlers[kind].takes_memory)
        session_note_worker(session);
    return handlers[kind].handle(session);
}

bool service_handle(Session *session, Frame *frame) {
    request_open(session, frame);

    Status status = request_dispatch(session);
    if (status < 0)
        request_reply_error(session, status);
    if (session->request || session->claim.state != CLAIM_IDLE)
        service_start_ticking(session->service);
    return session->space_state != NULL;
}

static void session_destroy(Session *session) {
    Service *service = session->service;

    assert(!session->transport);
    if (session->claim.state == CLAIM_HOLDING && !service->stopping) {
        log_info("pid %d died while it held a lease", session->peer.pid);
        session_count(session, COUNTER_HOLDER_DEATHS, 1);
    }
    request_stats_wait_ended(session);
    if (!service->stopping)
        request_stats_compile_abandoned(session, PB__ABSENCE__CAUSE__HOLDER_DIED, NULL);
    trace_end(session);
    prefetch_end(session);
    leases_drop(&service->leases, &session->claim, session_now(session));
    process_leave(session);
    job_leave(session->job);
    attached_unref(take(session->staged));
    session_settle(session);
    quota_leave(&service->quotas, session->quota);
    request_close(session);
    request_stats_close(session);
    DL_DELETE(service->sessions, session);
    free(session->peer.groups);
    free(session);
}

Session *service_connect(Service *service, Transport *transport, Peer peer, Quota *quota) {
    Session *session = NEW(Session);

    *session = (Session){.references = 1,
                         .destroy = session_destroy,
                         .service = service,
                         .transport = transport,
                         .peer = peer,
                         .quota = quota};
    request_stats_open(session);
    DL_APPEND(service->sessions, session);
    return session;
}

void service_disconnect(Session *session) {
    session->transport = NULL;
    session_unref(session);
}

/* Counts what the store did to an entry, and records why it has gone, for `explain`. */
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
    NamespaceState *state = namespaces_get(&((Service *)context)->namespaces, &address->space);

    namespace_count(state, event, 1);
    /* Each special kind of eviction counts in the total too. */
    namespace_count(state, COUNTER_EVICTIONS,
                    event > COUNTER_EVICTIONS && event <= COUNTER_EVICTIONS_GC);
    if (causes[event])
        namespace_record_absence(state, address, causes[event], NULL);
    if (event == COUNTER_NEVER_WRITTEN)
        fleet_entry_saved(((Service *)context)->fleet, address, true);
}

static void on_saved(void *context, const Address *address) {
    fleet_entry_saved(((Service *)context)->fleet, address, false);
}

static void on_lease_end(LeaseTable *table, const Address *address, unsigned deaths,
                         const char *failure) {
    fleet_lease_ended(CONTAINER_OF(table, Service, leases)->fleet, address, deaths, failure);
}

static void on_fleet_count(void *context, const Namespace *space, Counter counter,
                           uint64_t amount) {
    namespace_count(namespaces_get(&((Service *)context)->namespaces, space), counter, amount);
}

static uint32_t claim_pid(const Claim *claim) {
    return (uint32_t)claim_session(claim)->peer.pid;
}

static Pb__Statistics *metrics_collect(MetricsFile *metrics, const StoreSummary *summary,
                                       Arena *arena) {
    return statistics_collect(CONTAINER_OF(metrics, Service, metrics), summary, arena);
}

/* The start ends here. A namespace can have entries on disk, and no history file. */
static void on_first_summary(void *context, Status status, const StoreSummary *summary) {
    Service *service = context;
    const SpaceSummary *spaces = summary->spaces.items;

    (void)status;
    for (size_t i = 0; i < summary->spaces.count; i++)
        namespaces_get(&service->namespaces, &spaces[i].space);
    service->started_ms = calendar_ms();
}

Status service_open(Service *service, uv_loop_t *loop, const Settings *settings) {
    *service = (Service){
        .loop = loop,
        .settings = settings,
        .own_uid = geteuid(),
        .leases = {.ttl = settings->lease_ttl_ms,
                   .on_verdict = fetch_on_verdict,
                   .on_end = on_lease_end},
    };
    TRY(random_fill(service->instance, sizeof service->instance));
    TRY(catalog_open(&service->catalog, loop, settings, on_catalog_event, service));
    service->catalog.on_saved = on_saved;
    summary_start(&service->catalog, on_first_summary, service);
    while (!service->started_ms)
        uv_run(loop, UV_RUN_ONCE);
    stats_file_open(&service->stats_file, loop, settings, &service->namespaces);
    metrics_file_open(&service->metrics, &service->catalog, settings, metrics_collect);
    uv_timer_init(loop, &service->tick);
    stall_monitor_start(&service->stalls, loop);
    return fleet_open(&service->fleet, settings, &service->catalog, &service->leases,
                      (FleetHooks){on_fleet_count, claim_pid, service});
}

void service_configure(Service *service, const HmacKeys *secrets) {
    fleet_configure(service->fleet, service->settings, secrets);
    service->leases.ttl = service->settings->lease_ttl_ms;
    catalog_configure(&service->catalog, service->settings);
    metrics_file_configure(&service->metrics);
}

static void loop_run_until_written(Service *service) {
    bool written = false;

    hit_buffer_flush(&service->catalog.hits, service->catalog.writer);
    writer_barrier(service->catalog.writer, &written);
    while (!written)
        uv_run(service->loop, UV_RUN_ONCE);
}

void service_drain(Service *service) {
    /*
     * Clients may keep the queue from ever emptying. But each publish now waits for the disk, so
     * the second round is short, and leaves little. It includes the writes that were put off.
     */
    service->draining = true;
    loop_run_until_written(service);
    catalog_retry_writes(&service->catalog);
    fleet_drain(service->fleet);
    loop_run_until_written(service);
}

void service_stop(Service *service) {
    service->stopping = true;
    fleet_stop(service->fleet);
    uv_close((uv_handle_t *)&service->tick, NULL);
    stall_monitor_stop(&service->stalls);
    stats_file_stop(&service->stats_file);
    metrics_file_stop(&service->metrics);
}

void service_close(Service *service) {
    fleet_close(&service->fleet);
    catalog_drain(&service->catalog);
    /* These files lie in the store's folder, so write them while we still hold its lock. */
    stats_file_save(&service->stats_file, service->loop);
    uv_run(service->loop, UV_RUN_DEFAULT);
    catalog_close(&service->catalog);
    assert(!service->sessions && !service->leases.leases);
    rejections_clear(&service->rejections);
    namespaces_clear(&service->namespaces);
}
