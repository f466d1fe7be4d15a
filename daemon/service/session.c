#include "daemon/service/session.h"

#include <utlist.h>

#include "daemon/runtime/allocate.h"
#include "daemon/service/prefetch.h"
#include "daemon/service/telemetry/request_stats.h"
#include "daemon/service/telemetry/trace.h"

Session *session_new(Service *service, Transport *transport, Peer peer, Quota *quota) {
    Session *session = NEW(Session);

    *session = (Session){
        .references = 1, .service = service, .transport = transport, .peer = peer, .quota = quota};
    DL_APPEND(service->sessions, session);
    return session;
}

Session *session_ref(Session *session) {
    session->references++;
    return session;
}

void session_unref(Session *session) {
    Service *service = session->service;

    if (--session->references > 0)
        return;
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
    job_leave(session->job);
    attached_unref(take(session->staged));
    session_settle(session);
    quota_leave(&service->quotas, session->quota);
    free(session->peer.groups);
    frame_clear(&session->frame);
    DL_DELETE(service->sessions, session);
    free(session);
}

Status request_set_address(Session *session, ProtobufCBinaryData digest) {
    if (digest.len != DIGEST_SIZE)
        return error_set(ONCECACHE_E_INVALID, "malformed key: %zu bytes, not %d", digest.len,
                         DIGEST_SIZE);
    session->address.space = session->space_state->space;
    memcpy(session->address.digest, digest.data, DIGEST_SIZE);
    return ONCECACHE_OK;
}

Status request_set_page_start(Session *session, ProtobufCBinaryData first) {
    session->address = (Address){.space = session->space_state->space};
    return first.len > 0 ? request_set_address(session, first) : ONCECACHE_OK;
}

bool session_may_in(const Session *session, const Namespace *space, Right right) {
    const Service *service = session->service;
    return access_rights(service->settings, service->own_uid, &session->peer, space) & right;
}

bool session_may(const Session *session, Right right) {
    return session_may_in(session, &session->space_state->space, right);
}

bool session_sees(const Session *session, const NamespaceState *space_state, bool all) {
    return space_state == session->space_state ||
           (all && session_may_in(session, &space_state->space, RIGHT_READ));
}

Status session_require_job(const Session *session) {
    return session->job ? ONCECACHE_OK
                        : error_set(ONCECACHE_E_INVALID, "the greeting named no job");
}

Status session_require(const Session *session, Right right) {
    if (right == RIGHT_NONE || session_may(session, right))
        return ONCECACHE_OK;
    if (right == RIGHT_READ || right == RIGHT_PUBLISH)
        return error_set(ONCECACHE_E_DENIED, "uid %u may not %s the namespace '%s'",
                         session->peer.uid, right == RIGHT_READ ? "read" : "change",
                         session->space_state->space.name);
    return error_set(ONCECACHE_E_DENIED, "only an administrator may do this, through admin.socket");
}

Status session_charge(Session *session, uint64_t size) {
    TRY(quota_charge(session->quota, size, session->service->settings->limit_bytes));
    session->charged += size;
    return ONCECACHE_OK;
}

void session_refund(Session *session, uint64_t size) {
    session->quota->bytes -= size;
    session->charged -= size;
}

void session_settle(Session *session) {
    /* Staged attachments are still in transit. */
    session_refund(session, session->charged - (session->staged ? session->staged_charge : 0));
}

void session_count(Session *session, Counter counter, uint64_t amount) {
    session->space_state->stats.counters[counter] += amount;
    session->space_state->changed = true;
    for (Job *job = session->job; job; job = job->outer)
        job->stats.counters[counter] += amount;
}

static void session_transmit(Session *session, const Pb__Reply *reply, Payload *payload,
                             bool allow_descriptor) {
    /* While connections are closed one by one, a lease would go to a waiter for no reason. */
    if (session->transport && !session->service->stopping)
        session->transport->send(session->transport, reply, payload, allow_descriptor);
}

void session_send(Session *session, const Pb__Reply *reply) {
    session_transmit(session, reply, NULL, false);
}

void request_reply(Session *session, const Pb__Reply *reply, Payload *payload) {
    /* Ended first, so that the transport goes back to reading; freed last, as `reply` may use it.
     */
    AUTO(frame_clear) Frame ended = session->frame;
    const Pb__Request *request = ended.message;

    session->frame = (Frame){0};
    session_transmit(session, reply, payload, request && !request->no_descriptor);
}

void request_reply_done(Session *session, bool skipped) {
    Pb__Done done = PB__DONE__INIT;

    done.skipped = skipped;
    request_reply(session, REPLY(DONE, done, &done), NULL);
}

void request_reply_miss(Session *session) {
    Pb__Miss miss = PB__MISS__INIT;
    request_reply(session, REPLY(MISS, miss, &miss), NULL);
}

Pb__Error error_for_wire(Status status, bool fatal) {
    Pb__Error error = PB__ERROR__INIT;

    /* The wire's codes are the public statuses without their sign. */
    error.code = (Pb__Error__Code)-status_public(status);
    error.message = (char *)error_message();
    error.fatal = fatal;
    return error;
}

void request_reply_error(Session *session, Status status) {
    Pb__Error error = error_for_wire(status, !session->space_state);

    log_debug("refused a request from pid %d: %s", session->peer.pid, error_message());
    request_reply(session, REPLY(ERROR, error, &error), NULL);
}
