#include "daemon/service/session.h"

#include <assert.h>

#include "daemon/runtime/memory_claim.h"
#include "daemon/service/service_state.h"

Session *session_ref(Session *session) {
    assert(session->references > 0);
    session->references++;
    return session;
}

void session_unref(Session *session) {
    assert(session->references > 0);
    if (--session->references == 0)
        session->destroy(session);
}

uint64_t session_now(const Session *session) {
    return uv_now(session->service->loop);
}

void session_touch(Session *session) {
    leases_renew(&session->claim, session_now(session));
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
                        : error_set(ONCECACHE_E_INVALID, "the connection's Hello named no job");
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
    assert(size <= session->charged && session->charged <= session->quota->bytes);
    session->quota->bytes -= size;
    session->charged -= size;
}

void session_settle(Session *session) {
    session_refund(session, session->charged - (session->staged ? session->staged_charge : 0));
}

void session_count(Session *session, Counter counter, uint64_t amount) {
    session->space_state->stats.counters[counter] += amount;
    session->space_state->changed = true;
    for (Job *job = session->job; job; job = job->outer)
        job->stats.counters[counter] += amount;
}

static bool session_is_in_cgroup(Session *session) {
    if (!session->cgroup_known)
        session->in_cgroup = cgroup_contains(session->peer.pid);
    session->cgroup_known = true;
    return session->in_cgroup;
}

void session_note_worker(Session *session) {
    Catalog *catalog = &session->service->catalog;

    if (catalog->budget.cgroup_limit != UINT64_MAX && !catalog->budget.shared &&
        session_is_in_cgroup(session))
        catalog_share_cgroup(catalog);
}

bool session_is_outsider(Session *session) {
    const MemoryBudget *budget = &session->service->catalog.budget;

    return budget->cgroup_limit != UINT64_MAX && budget->shared && !session_is_in_cgroup(session);
}

bool session_may_keep_memfd(Session *session) {
    /* A daemon that is alone in its cgroup loads no more than fits (memory_claim.h). */
    if (!session_is_outsider(session))
        return true;
    for (Session *other = session->service->sessions; other; other = other->next)
        if (session_is_in_cgroup(other))
            return false;
    return !memory_claims_are_tight();
}

void session_send(Session *session, const Pb__Reply *reply, Payload *payload,
                  bool allow_descriptor) {
    /* At shutdown, closing a holder hands its lease to a waiter, which must not be told. */
    if (session->transport && !session->service->stopping)
        session->transport->send(session->transport, reply, payload, allow_descriptor);
}

Pb__Error error_for_wire(Status status, bool fatal) {
    Pb__Error error = PB__ERROR__INIT;

    /*
     * The wire's codes are the public statuses without their sign, and one internal status that
     * asks the client to send its payload again as bytes.
     */
    error.code = status == STATUS_DESCRIPTOR_LOST ? PB__ERROR__CODE__DESCRIPTOR_LOST
                                                  : (Pb__Error__Code)-status_public(status);
    error.message = (char *)error_message();
    error.fatal = fatal;
    return error;
}
