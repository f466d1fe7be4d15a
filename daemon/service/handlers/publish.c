#include "base/clock.h"
#include "base/random.h"
#include "base/text.h"
#include "daemon/runtime/allocate.h"
#include "daemon/runtime/task.h"
#include "daemon/service/handlers/handlers.h"
#include "daemon/service/key_validate.h"
#include "daemon/service/telemetry/request_stats.h"
#include "proto/message.h"

/* How long an ordinary publish waits for a disk that is falling behind. */
#define THROTTLE_MS 1000

typedef struct HashTask {
    Task task;
    Session *session;
    Pb__Attach *list;
} HashTask;

static void hash_start(Session *session, TaskWork *work, TaskDone *done) {
    HashTask *hash = NEW(HashTask);

    hash->session = session_ref(session);
    task_start(&hash->task, session->service->loop, &session->space_state->lane,
               session->frame.message_size + session->frame.payload->size, work, done);
}

/* Frees the task, and gives its reference to the session. */
static Session *hash_end(Task *task) {
    AUTO(free) HashTask *hash = CONTAINER_OF(task, HashTask, task);
    return hash->session;
}

/* The daemon vouches for what it stores: a client's digests and unknown fields do not get in. */
static Status parts_hash(Parts parts, const Payload *payload) {
    uint8_t digest[DIGEST_SIZE];
    off_t hole = payload->fd < 0 ? -1 : lseek(payload->fd, 0, SEEK_HOLE);

    /* Reading a hole allocates it: gigabytes of ours, for nothing of the client's. */
    if (hole >= 0 && (size_t)hole < payload->size)
        return error_set(ONCECACHE_E_INVALID, "the memfd has holes: write all of it");
    for (size_t i = 0; i < parts.count; i++) {
        Pb__Part *part = parts.items[i];
        message_drop_unknown(&part->base);
        if (!part_is_present(part)) {
            part->presence = PB__PART__PRESENCE__LEFT_OUT;
            part->sha256.len = 0;
            continue;
        }
        TRY(digest_of(payload->data + part->offset, part->size, digest));
        TRY(bytes_assign(&part->sha256, digest, sizeof digest));
    }
    return ONCECACHE_OK;
}

/* ---- Attach ---- */

static Status attach_work(Task *task) {
    HashTask *hash = CONTAINER_OF(task, HashTask, task);
    const Frame *frame = &hash->session->frame;
    ProtobufCBinaryData packed = request_body(hash->session)->attach;

    TRY(message_unpack(&pb__attach__descriptor, packed.data, packed.len, &hash->list));
    message_drop_unknown(&hash->list->base);
    TRY(parts_check_attached(PARTS_OF(hash->list), frame->payload->size));
    return parts_hash(PARTS_OF(hash->list), frame->payload);
}

static void attach_done(Task *task, Status status) {
    AUTO(message_free) Pb__Attach *list = CONTAINER_OF(task, HashTask, task)->list;
    AUTO(session_unref) Session *session = hash_end(task);

    if (status < 0) {
        request_reply_error(session, status);
        return;
    }
    session->staged_charge = session->charged;
    if (list->n_parts > 0)
        session->staged = attached_new(take(list), take(session->frame.payload));
    request_reply_done(session, false);
}

Status handle_attach(Session *session) {
    if (session->staged)
        session_refund(session, session->staged_charge);
    attached_unref(take(session->staged));
    hash_start(session, attach_work, attach_done);
    return ONCECACHE_OK;
}

/* ---- Publish ---- */

static Status publish_work(Task *task) {
    const Session *session = CONTAINER_OF(task, HashTask, task)->session;
    Pb__Publish *publish = request_body(session)->publish;

    if (strlen(publish->token) > WORD_MAX || !text_is_clean(publish->token))
        return error_set(ONCECACHE_E_INVALID, "the token is not a text of up to %d bytes",
                         WORD_MAX);
    TRY(key_validate(publish->key));
    TRY(parts_check_required(PARTS_OF(publish), session->frame.payload->size));
    return parts_hash(PARTS_OF(publish), session->frame.payload);
}

static Status entry_from_publish(Session *session, Entry **entry) {
    const Pb__Publish *publish = request_body(session)->publish;
    Pb__Entry info = PB__ENTRY__INIT, *copy;
    uint8_t id[ONCECACHE_ID_SIZE];

    TRY(random_fill(id, sizeof id));
    info.key = publish->key;
    info.id = bytes_view(id, sizeof id);
    info.parts = publish->parts;
    info.n_parts = publish->n_parts;
    info.compile_ns = publish->compile_ns;
    info.published_ms = calendar_ms();
    info.uid = session->peer.uid;
    info.pid = (uint32_t)session->peer.pid;
    info.token = publish->token;
    info.imported = publish->imported;
    if (session->job)
        info.job = session->job->name;
    if (session->staged) {
        info.attachment_count = (uint32_t)session->staged->list->n_parts;
        info.attachment_bytes = parts_size(PARTS_OF(session->staged->list));
    }
    TRY(message_clone(&info, &copy));
    *entry = entry_new(&session->address, copy);
    (*entry)->required = payload_ref(session->frame.payload);
    (*entry)->attached = take(session->staged);
    return ONCECACHE_OK;
}

static void reply_published(Session *session, const Entry *entry) {
    Pb__Published published = PB__PUBLISHED__INIT;

    published.won = session->won;
    published.id = entry->info->id;
    request_reply(session, REPLY(PUBLISHED, published, &published), NULL);
}

static void on_synced(Waiter *waiter, Entry *entry, Status status) {
    AUTO(session_unref) Session *session = CONTAINER_OF(waiter, Session, waiter);

    session->throttled = NULL;
    if (status < 0 && request_body(session)->publish->durable)
        request_reply_error(session, status);
    else
        reply_published(session, entry);
}

void publish_tick(Session *session) {
    if (!session->throttled || session_now(session) < session->throttled_at + THROTTLE_MS)
        return;

    AUTO(entry_unref) Entry *entry = entry_ref(session->throttled);
    catalog_forgo_sync(&session->service->catalog, entry, &session->waiter);
    on_synced(&session->waiter, entry, ONCECACHE_OK);
}

/* `entry` is the one that stands, whoever published it. */
static void publish_answer(Session *session, Entry *entry, bool throttle) {
    bool durable = request_body(session)->publish->durable;

    if (!durable && !throttle) {
        reply_published(session, entry);
        return;
    }
    session->throttled = durable ? NULL : entry;
    session->throttled_at = session_now(session);
    session_ref(session)->waiter.done = on_synced;
    catalog_sync(&session->service->catalog, entry, &session->waiter);
}

static Status publish_decide(Session *session) {
    AUTO(entry_unref) Entry *old = NULL;
    AUTO(entry_unref) Entry *entry = NULL;
    const Pb__Publish *publish = request_body(session)->publish;
    Service *service = session->service;

    TRY(catalog_find(&service->catalog, &session->address, &old));
    session->won = !old || bytes_equal(old->info->id, publish->replaces) ||
                   !entry_suits_token(old, publish->token);
    if (!session->won) {
        attached_unref(take(session->staged));
        request_stats_publish(session, false);
        publish_answer(session, old, false);
        return ONCECACHE_OK;
    }

    bool backlogged = memory_is_backlogged(&service->catalog.memory);
    TRY(entry_from_publish(session, &entry));
    entry->hides_record = old != NULL;
    catalog_insert(&service->catalog, entry);
    request_stats_publish(session, old != NULL);
    log_debug("pid %d published %s", session->peer.pid, entry_label(entry).text);
    replicator_published(&service->replicator, entry, old, publish->replaces);
    leases_published(&service->leases, &entry->address);
    publish_answer(session, entry, backlogged);
    return ONCECACHE_OK;
}

static void publish_done(Task *task, Status status) {
    AUTO(session_unref) Session *session = hash_end(task);
    LeaseTable *leases = &session->service->leases;

    if (status >= 0)
        status = publish_decide(session);
    attached_unref(take(session->staged));
    if (status < 0) {
        request_stats_compile_abandoned(session, PB__ABSENCE__CAUSE__COMPILE_FAILED,
                                        error_message());
        /* The next holder's publish would be refused too. */
        leases_fail(leases, &session->claim, error_message());
        request_reply_error(session, status);
    } else {
        leases_give_up(leases, &session->claim, session_now(session));
    }
}

Status handle_publish(Session *session) {
    const Pb__Publish *publish = request_body(session)->publish;

    if (!publish->key)
        return error_set(ONCECACHE_E_INVALID, "the publish has no key");
    TRY(request_set_address(session, publish->key->digest));
    session->step_began_ns = uv_hrtime();
    hash_start(session, publish_work, publish_done);
    return ONCECACHE_OK;
}

/* ---- Reject ---- */

Status handle_reject(Session *session) {
    AUTO(entry_unref) Entry *entry = NULL;
    const Pb__Reject *reject = request_body(session)->reject;
    Service *service = session->service;

    TRY(request_set_address(session, reject->digest));
    TRY(catalog_find(&service->catalog, &session->address, &entry));
    bool stale = !entry || !bytes_equal(entry->info->id, reject->id);
    session_count(session, COUNTER_REJECTED_HITS, 1);
    if (!stale) {
        log_warning("pid %d could not load %s: %.*s", session->peer.pid, entry_label(entry).text,
                    REMARK_MAX, reject->message);
        session_count(session, COUNTER_REJECTIONS, 1);
        namespace_record_absence(session->space_state, &session->address,
                                 PB__ABSENCE__CAUSE__REJECTED, reject->message);
        catalog_remove(&service->catalog, &session->address);
    }
    /* This host may have lost its copy since the hit, while the fleet still has that entry. */
    if (!stale || (!entry && service->replicator.fleet && reject->id.len == ONCECACHE_ID_SIZE)) {
        rejections_record(&service->rejections, &session->address, reject->id.data,
                          session_now(session));
        replicator_tombstone(&service->replicator, &session->address, reject->id.data);
    }
    request_reply_done(session, stale);
    return ONCECACHE_OK;
}
