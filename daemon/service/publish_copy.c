#include "daemon/service/publish_copy.h"

#include "daemon/runtime/cgroup.h"
#include "daemon/runtime/memory_claim.h"
#include "daemon/service/request.h"
#include "daemon/service/service_state.h"

Status payload_check_dense(const Payload *payload) {
    off_t hole = payload->fd < 0 ? -1 : lseek(payload->fd, 0, SEEK_HOLE);

    if (hole >= 0 && (size_t)hole < payload->size)
        return error_set(ONCECACHE_E_INVALID, "the memfd has holes: write all of it");
    return ONCECACHE_OK;
}

static Payload *staged_payload(const Session *session) {
    return session->staged ? session->staged->payload : NULL;
}

static uint64_t adopted_size(const Payload *payload) {
    return payload && payload->adopted ? payload->size : 0;
}

static Status payload_own(Payload *payload, bool same_cgroup, Payload **out) {
    AUTO(payload_unref) Payload *copy = NULL;

    if (adopted_size(payload) == 0)
        return ONCECACHE_OK;
    if (same_cgroup) {
        *out = payload_ref(payload);
        return ONCECACHE_OK;
    }
    TRY(payload_check_dense(payload));
    TRY(payload_new(&copy));
    TRY(payload_append(copy, payload->data, payload->size));
    TRY(payload_seal(copy));
    *out = take(copy);
    return ONCECACHE_OK;
}

static Status copy_work(Task *task) {
    PublishCopy *copy = CONTAINER_OF(task, PublishCopy, task);
    AUTO(memory_claim_end) MemoryClaim claim = {0};

    TRY(memory_claim(&claim, copy->size));
    if (claim.tight)
        return ONCECACHE_OK;

    bool same_cgroup = cgroup_is_same(copy->session->peer.pid);
    TRY(payload_own(copy->session->request->frame.payload, same_cgroup, &copy->required));
    return payload_own(staged_payload(copy->session), same_cgroup, &copy->attached);
}

bool publish_copy_start(PublishCopy *copy, Session *session, TaskDone *done) {
    Service *service = session->service;
    uint64_t size =
        adopted_size(session->request->frame.payload) + adopted_size(staged_payload(session));

    *copy = (PublishCopy){.session = session};
    if (size == 0 || !memory_lru_reserve(&service->catalog.memory, size))
        return false;
    copy->size = size;
    task_start(&copy->task, service->loop, &session->space_state->lane, size, copy_work, done);
    return true;
}

static void payload_replace(Payload **payload, Payload *copy) {
    payload_unref(*payload);
    *payload = copy;
    copy->adopted = false;
}

void publish_copy_finish(PublishCopy *copy) {
    Session *session = copy->session;

    memory_lru_unreserve(&session->service->catalog.memory, copy->size);
    if (copy->required)
        payload_replace(&session->request->frame.payload, take(copy->required));
    if (copy->attached) {
        payload_close_fd(copy->attached);
        payload_replace(&session->staged->payload, take(copy->attached));
    }
}
