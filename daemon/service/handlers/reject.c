/*
 * Reject and Compared: a worker's verdict on a hit. An entry that would not load, or that differs
 * from a fresh compile, is removed here and from the fleet. A verdict names the entry by its id, so
 * it never removes an entry that has replaced that one.
 *
 * The entry is no longer served from that moment. The reply waits until the disk has the removal,
 * so that a crash cannot bring the entry back. If that fails or takes too long, it is an error.
 */
#include "base/text.h"
#include "daemon/service/handlers/handlers.h"
#include "daemon/service/service_state.h"
#include "daemon/service/telemetry/processes.h"
#include "daemon/service/telemetry/request_stats.h"
#include "proto/message.h"

/* The worker has yet to compile the program, and must not wait long for the disk as well. */
#define SYNC_WAIT_MS 5000

/* The state of a request that waits for the disk. */
typedef struct Rejection {
    Session *session;
    bool skipped;
    Waiter sync;
    Entry *unsaved; /* borrowed while `sync` waits for it */
} Rejection;

static void on_synced(Waiter *waiter, Entry *entry, Status status) {
    const Rejection *state = CONTAINER_OF(waiter, Rejection, sync);
    AUTO(session_unref) Session *session = state->session;

    (void)entry;
    if (status < 0)
        request_reply_error(session, error_set(ONCECACHE_E_STORE,
                                               "the entry is no longer served, but could come "
                                               "back if the daemon restarts: %s",
                                               error_message()));
    else
        request_reply_done(session, state->skipped);
}

static void sync_tick(Session *session) {
    Rejection *state = session->request->state;

    if (session->request->ticked_ms < SYNC_WAIT_MS)
        return;
    catalog_cancel_sync(state->unsaved, &state->sync);
    on_synced(&state->sync, NULL,
              error_set(ONCECACHE_E_STORE, "the disk is too slow to keep up with new entries"));
}

/* Another worker's removal or replacement of the entry need not be on disk yet either. */
static void reply_once_on_disk(Session *session, bool skipped) {
    Catalog *catalog = &session->service->catalog;
    Entry *unsaved = catalog_overlay(catalog, &session->request->address);

    if (!unsaved || (unsaved->info && !unsaved->hides_record)) {
        request_reply_done(session, skipped);
        return;
    }
    Rejection *state = request_state_new(session, sizeof *state);
    *state = (Rejection){session_ref(session), skipped, {on_synced}, unsaved};
    session->request->on_tick = sync_tick;
    catalog_sync(catalog, unsaved, &state->sync);
}

static bool entry_has_id(const Entry *entry, ProtobufCBinaryData id) {
    return entry && bytes_equal(entry->info->id, id);
}

/* Rejects the entry with that id. `entry` is the one that the request's key has now, or NULL. */
static void id_reject(Session *session, const Entry *entry, ProtobufCBinaryData id,
                      Pb__Absence__Cause cause, const char *message) {
    const Address *address = &session->request->address;
    Service *service = session->service;
    bool current = entry_has_id(entry, id);

    request_stats_forget_undumped(session, address);
    if (current)
        namespace_record_absence(session->space_state, address, cause, message);
    /*
     * This host may have lost its copy since the hit, while the fleet still has that entry. The
     * removal then changes nothing, but the disk has the fleet's tombstone by the time that it
     * ends.
     */
    if (current || (!entry && service->fleet && id.len == ONCECACHE_ID_SIZE)) {
        rejections_record(&service->rejections, address, id.data, session_now(session));
        fleet_tombstone(service->fleet, address, id.data);
        catalog_remove(&service->catalog, address);
    }
    reply_once_on_disk(session, !current);
}

static Status reject_apply(Session *session, Entry *entry) {
    const Pb__Reject *reject = request_body(session)->reject;

    session_count(session, COUNTER_REJECTED_HITS, 1);
    process_take_back_hit(session, entry ? entry->info : NULL);
    if (entry_has_id(entry, reject->id)) {
        log_warning("pid %d could not load %s: %.*s", session->peer.pid, entry_label(entry).text,
                    REMARK_MAX, reject->message);
        session_count(session, COUNTER_REJECTIONS, 1);
    }
    id_reject(session, entry, reject->id, PB__ABSENCE__CAUSE__REJECTED, reject->message);
    return ONCECACHE_OK;
}

Status handle_reject(Session *session) {
    TRY(request_set_address(session, request_body(session)->reject->digest));
    request_find(session, reject_apply);
    return ONCECACHE_OK;
}

static Status unverified_count(Session *session, const char *reason) {
    TRY(text_require_word("reason", reason));
    stats_record_unverified(&session->space_state->stats, reason, 1);
    session->space_state->changed = true;
    for (Job *job = session->job; job; job = job->outer)
        stats_record_unverified(&job->stats, reason, 1);
    request_reply_done(session, false);
    return ONCECACHE_OK;
}

/* A client that may only read can report a difference, but cannot remove other users' entries. */
static Status difference_apply(Session *session, const Pb__Compared *compared, const Entry *entry) {
    request_stats_difference(session, compared);
    TRY(session_require(session, RIGHT_PUBLISH));
    if (entry_has_id(entry, compared->id))
        log_warning("pid %d found that %s, published by pid %u of uid %u%s%s, differs from a fresh "
                    "compile",
                    session->peer.pid, entry_label(entry).text, entry->info->pid, entry->info->uid,
                    *entry->info->host ? " on " : "", entry->info->host);
    id_reject(session, entry, compared->id, PB__ABSENCE__CAUSE__DIFFERED, NULL);
    return ONCECACHE_OK;
}

static Status compared_apply(Session *session, Entry *entry) {
    const Pb__Compared *compared = request_body(session)->compared;

    session_count(session, COUNTER_VERIFIED_HITS, 1);
    process_take_back_hit(session, entry ? entry->info : NULL);
    if (entry)
        session_count(session, COUNTER_VERIFIED_NS, entry->info->compile_ns);
    if (compared->outcome == PB__COMPARED__OUTCOME__DIFFERENT)
        return difference_apply(session, compared, entry);
    request_reply_done(session, false);
    return ONCECACHE_OK;
}

Status handle_compared(Session *session) {
    const Pb__Compared *compared = request_body(session)->compared;
    bool different = compared->outcome == PB__COMPARED__OUTCOME__DIFFERENT;

    if (compared->outcome == PB__COMPARED__OUTCOME__NOT_COMPARABLE)
        return unverified_count(session, compared->reason);
    if (!compared->key || (!different && compared->outcome != PB__COMPARED__OUTCOME__EQUAL))
        return error_set(ONCECACHE_E_INVALID, "the comparison has no key, or an unknown outcome");
    TRY(key_validate(compared->key));
    TRY(request_set_address(session, compared->key->digest));
    request_find(session, compared_apply);
    return ONCECACHE_OK;
}
