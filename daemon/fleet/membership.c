/*
 * Connects the rules for the engine's health to the I/O: it sends their checks, reports what became
 * of other calls, and tells the operator what was found, in the log and in `stats`.
 */
#include "base/clock.h"
#include "base/quantity.h"
#include "base/text.h"
#include "daemon/fleet/fleet_state.h"
#include "daemon/runtime/log.h"

/* ---- Checks ---- */

static void membership_update(Fleet *fleet, const Membership *found) {
    const Membership *known = &fleet->membership;

    if (found->conditions != known->conditions && found->conditions != CONDITIONS_WORK)
        log_warning("the engine %s, so hosts share entries, but several may compile the same "
                    "program at once",
                    found->conditions == CONDITIONS_IGNORED
                        ? "ignores conditional writes"
                        : "refuses a conditional write whose condition is true");
    if (found->secret_differs && !known->secret_differs)
        log_warning("fleet.secret_file does not hold the secret that other hosts have used in the "
                    "last day, so this host shares nothing with them");
    fleet->membership = *found;
    fleet->replicator.terms.conditional = found->conditions == CONDITIONS_WORK;
}

static void check_done(IoJob *io_job, Status status) {
    Fleet *fleet = CONTAINER_OF(io_job, Fleet, check.io_job);

    if (fleet->replicator.halted)
        return;
    HealthEvent event = fleet->check.writes_refused ? HEALTH_EVENT_CHECK_REFUSED
                        : status < 0                ? HEALTH_EVENT_CHECK_FAILED
                                                    : HEALTH_EVENT_CHECK_PASSED;
    if (event != HEALTH_EVENT_CHECK_FAILED)
        membership_update(fleet, &fleet->check.found);
    if (event == HEALTH_EVENT_CHECK_REFUSED)
        text_copy_clean(fleet->write_refusal, sizeof fleet->write_refusal,
                        io_job->task.result.message);
    /* A check that passes still counts as failed if it has taken too long. */
    text_copy_clean(
        fleet->cause, sizeof fleet->cause,
        status < 0 ? io_job->task.result.message
                   : "the engine answers too slowly; check the network, or raise fleet.timeout");
    replicator_note_health(&fleet->replicator, event, fleet_now(fleet));
    /* Only now is it known that the failure was about one object. */
    if (fleet->failure_is_new && fleet->replicator.health.state == HEALTH_UP)
        log_warning("the fleet works, but a request has failed: %s", fleet->failure);
    fleet->failure_is_new = false;
}

void membership_check_send(Replicator *replicator, CheckKind kind) {
    Fleet *fleet = fleet_of(replicator);

    fleet->check = (HealthCheck){
        .io_job = {.work = health_check_work, .done = check_done, .priority = IO_CHECK},
        .kind = kind,
        .hmac_keys = fleet->hmac_keys,
        .found = fleet->membership,
    };
    io_pool_submit(fleet->io_pool, &fleet->check.io_job);
}

void membership_health_changed(Replicator *replicator, HealthState before) {
    Fleet *fleet = fleet_of(replicator);

    if (replicator->health.state == HEALTH_UP) {
        fleet->has_joined = true;
        log_info("%s the fleet at %s", before == HEALTH_JOINING ? "joined" : "rejoined",
                 fleet->settings.url);
        return;
    }
    if (replicator->health.state == HEALTH_NO_WRITES) {
        log_warning("the fleet refuses writes, so this host only downloads for now: %s",
                    fleet->write_refusal);
        return;
    }
    log_warning("the fleet is down, so this host uses only its own store for now: %s",
                fleet->cause);
    fleet->outages++;
    io_pool_cancel_queued(fleet->io_pool);
}

/* ---- Other calls ---- */

void fleet_blame_timeout(Fleet *fleet) {
    if (fleet_is_up(fleet))
        snprintf(fleet->cause, sizeof fleet->cause, "no answer within fleet.timeout (%s)",
                 duration_readable(fleet->settings.timeout_ms).text);
}

void fleet_blame(Fleet *fleet, const char *cause) {
    if (fleet_is_up(fleet))
        text_copy_clean(fleet->cause, sizeof fleet->cause, cause);
}

static Status call_work(IoJob *io_job, EngineConn *conn) {
    FleetCall *call = CONTAINER_OF(io_job, FleetCall, io_job);
    FleetSpace space;

    TRY(space_names_resolve(call->fleet->space_names, &call->space, &space));
    return *space.name ? call->work(call, conn, &space) : ONCECACHE_MISS;
}

static void call_done(IoJob *io_job, Status status) {
    FleetCall *call = CONTAINER_OF(io_job, FleetCall, io_job);
    Fleet *fleet = call->fleet;

    if (status == ONCECACHE_E_UNAVAILABLE && io_job->task.started) {
        fleet_blame(fleet, io_job->task.result.message);
        replicator_note_health(&fleet->replicator, HEALTH_EVENT_UNANSWERED, fleet_now(fleet));
    }
    call->done(call, failure_raise(&io_job->task.result));
}

void fleet_call_send(Fleet *fleet, FleetCall *call, const Namespace *space) {
    call->io_job = (IoJob){.work = call_work, .done = call_done};
    call->fleet = fleet;
    call->space = *space;
    call->hmac_keys = fleet->hmac_keys;
    io_pool_submit(fleet->io_pool, &call->io_job);
}

/* ---- What is known ---- */

bool fleet_is_up(const Fleet *fleet) {
    return fleet && !replicator_is_down(&fleet->replicator);
}

bool fleet_scope(const Fleet *fleet, const Namespace *space, char scope[ONCECACHE_SCOPE_SIZE]) {
    uint8_t mac[DIGEST_SIZE];
    char hex[DIGEST_HEX_SIZE];
    FleetSpace name;

    /*
     * The identity is signed because hosts with another secret share nothing with us, even on the
     * same engine. The MAC cannot be reused for a slot, as no slot is this short.
     */
    if (!fleet_is_up(fleet) || fleet->replicator.health.state != HEALTH_UP ||
        !terms_allow_holding(&fleet->replicator.terms) || !fleet->membership.identified ||
        space_names_peek(fleet->space_names, space, &name) != SHARING_YES ||
        hmac_keys_sign(&fleet->hmac_keys, fleet->membership.identity,
                       sizeof fleet->membership.identity, mac) < 0)
        return false;
    snprintf(scope, ONCECACHE_SCOPE_SIZE, "%.24s/%s", hex_encode(hex, mac, sizeof mac), name.name);
    return true;
}

Pb__FleetState *fleet_describe(const Fleet *fleet, Arena *arena) {
    if (!fleet)
        return NULL;

    const Replicator *replicator = &fleet->replicator;
    Pb__FleetState *state = arena_message(arena, &pb__fleet_state__descriptor);
    state->url = (char *)fleet->settings.url;
    state->up = fleet_is_up(fleet);
    state->joined = state->up && replicator->health.state != HEALTH_JOINING;
    if (!state->up)
        state->cause = (char *)fleet->cause;
    state->for_ms = fleet_now(fleet) - replicator->health.since;
    state->leases = replicator->terms.conditional && !replicator->terms.refuses_writes;
    if (replicator->terms.refuses_writes)
        state->write_refusal = (char *)fleet->write_refusal;
    state->read_only = fleet->settings.read_only;
    state->secret_differs = fleet->membership.secret_differs;
    state->never_written = state->joined && !fleet->membership.identified;
    state->outages = fleet->outages;
    state->requests = fleet->engine.requests;
    state->owing = fleet->settings.read_only ? 0 : replicator->outbox_keys;
    state->failure = (char *)fleet->failure;
    return state;
}
