/*
 * What an operator does to the store: rm, pin, audit, compact and gc.
 *
 * A Remove takes effect in the catalog first. Its reply waits until each removal is on disk and,
 * if that was asked for, in the fleet; it is an error if any of those fails. Each other request is
 * one job on the writer thread, followed by one reply.
 */
#include <assert.h>

#include "base/quantity.h"
#include "daemon/runtime/allocate.h"
#include "daemon/service/handlers/handlers.h"
#include "daemon/service/service_state.h"
#include "daemon/store/fsck.h"

/* ---- Remove ---- */

typedef struct Removal Removal;

typedef struct RemovalWaiter {
    Waiter waiter;
    FleetWaiter fleet_waiter;
    Removal *removal;
    Address address;
} RemovalWaiter;

struct Removal {
    Session *session;
    uint32_t count;
    size_t references; /* one for each awaited answer, and one for the handler */
    Failure failure;
    RemovalWaiter waiters[];
};

/* Replies when the last reference goes. */
static void removal_unref(Removal *removal) {
    Pb__Removed removed = PB__REMOVED__INIT;
    Session *session = removal->session;

    assert(removal->references > 0);
    if (--removal->references > 0)
        return;
    removed.count = removal->count;
    if (removal->failure.status < 0)
        request_reply_error(session, failure_raise(&removal->failure));
    else
        request_reply(session, REPLY(REMOVED, removed, &removed), NULL);
    session_unref(session);
    free(removal);
}

static void on_removed(Waiter *waiter, Entry *tombstone, Status status) {
    Removal *removal = CONTAINER_OF(waiter, RemovalWaiter, waiter)->removal;

    (void)tombstone;
    if (status < 0)
        failure_keep(&removal->failure, status);
    removal_unref(removal);
}

static void removal_fail_fleet(Removal *removal) {
    failure_keep(&removal->failure,
                 error_set(ONCECACHE_E_STORE,
                           "the removal has not reached the fleet, which may still serve "
                           "these entries; `oncecache doctor` says why"));
}

static void on_fleet_told(FleetWaiter *fleet_waiter, const char *answer) {
    Removal *removal = CONTAINER_OF(fleet_waiter, RemovalWaiter, fleet_waiter)->removal;

    if (answer)
        removal_fail_fleet(removal);
    removal_unref(removal);
}

static void removal_tell_fleet(RemovalWaiter *waiter, const Entry *entry) {
    Removal *removal = waiter->removal;
    Session *session = removal->session;

    waiter->fleet_waiter.done = on_fleet_told;
    if (fleet_remove(session->service->fleet, entry, request_body(session)->remove->any_id,
                     &waiter->fleet_waiter))
        removal->references++;
    else
        removal_fail_fleet(removal);
}

static void on_found(Waiter *found, Entry *entry, Status status) {
    RemovalWaiter *waiter = CONTAINER_OF(found, RemovalWaiter, waiter);
    Session *session = waiter->removal->session;
    Catalog *catalog = &session->service->catalog;

    if (entry) {
        waiter->removal->count++;
        if (request_body(session)->remove->from_fleet)
            removal_tell_fleet(waiter, entry);
    }
    /* `doctor` removes its own entries, which is nothing that a user did. */
    if (entry && !name_is_local(entry->info->key->name)) {
        session_count(session, COUNTER_REMOVALS, 1);
        namespace_record_user_action(session->space_state, &waiter->address,
                                     PB__ABSENCE__CAUSE__REMOVED, session->peer.uid);
    }
    /* An earlier removal may not have reached the disk yet. */
    Entry *tombstone = entry ? catalog_remove(catalog, &waiter->address)
                             : catalog_overlay(catalog, &waiter->address);
    found->done = on_removed;
    if (tombstone)
        catalog_sync(catalog, tombstone, found);
    else
        on_removed(found, NULL, status);
}

static Status removal_add(Removal *removal, RemovalWaiter *waiter, ProtobufCBinaryData digest) {
    Session *session = removal->session;

    TRY(request_set_address(session, digest));
    *waiter = (RemovalWaiter){
        .waiter.done = on_found, .removal = removal, .address = session->request->address};
    removal->references++;
    catalog_find(&session->service->catalog, &waiter->address, &waiter->waiter);
    return ONCECACHE_OK;
}

Status handle_remove(Session *session) {
    const Pb__Remove *remove = request_body(session)->remove;

    if (remove->n_digests > REMOVALS_MAX)
        return error_set(ONCECACHE_E_LIMIT, "one request may remove at most %d entries",
                         REMOVALS_MAX);

    Removal *removal = allocate(1, sizeof *removal + remove->n_digests * sizeof(RemovalWaiter));
    removal->session = session_ref(session);
    removal->references = 1;
    for (size_t i = 0; i < remove->n_digests && removal->failure.status >= 0; i++) {
        Status status = removal_add(removal, &removal->waiters[i], remove->digests[i]);
        if (status < 0)
            failure_keep(&removal->failure, status);
    }
    removal_unref(removal);
    return ONCECACHE_OK;
}

/* ---- One job on the writer thread, and then one reply ---- */

typedef struct AdminJob {
    WriteJob job;
    Session *session; /* the writer thread may read its request */
    void (*reply)(struct AdminJob *admin_job);
    bool found;
    uint64_t faults;
    DiskUse before, after;
    Totals had, has;
} AdminJob;

static AdminJob *admin_job_of(WriteJob *job) {
    return CONTAINER_OF(job, AdminJob, job);
}

static void admin_job_done(WriteJob *job, Status status) {
    AUTO(free) AdminJob *admin_job = admin_job_of(job);
    AUTO(session_unref) Session *session = admin_job->session;

    if (status < 0)
        request_reply_error(session, status);
    else
        admin_job->reply(admin_job);
}

static Status admin_job_start(Session *session, WriteJob job, void (*reply)(AdminJob *admin_job)) {
    AdminJob *admin_job = NEW(AdminJob);

    *admin_job = (AdminJob){.job = job, .session = session_ref(session), .reply = reply};
    admin_job->job.done = admin_job_done;
    writer_submit(session->service->catalog.writer, &admin_job->job);
    return ONCECACHE_OK;
}

static Status pin_write(WriteJob *job, Batch *batch) {
    AdminJob *admin_job = admin_job_of(job);

    TRY(batch_spend(batch));
    Status status =
        eviction_pin(&batch->evictor, &batch->transaction, &admin_job->session->request->address,
                     request_body(admin_job->session)->pin->pinned);
    admin_job->found = status == ONCECACHE_OK;
    return status;
}

static void pin_reply(AdminJob *admin_job) {
    if (admin_job->found)
        request_reply_done(admin_job->session, false);
    else
        request_reply_miss(admin_job->session);
}

Status handle_pin(Session *session) {
    TRY(request_set_address(session, request_body(session)->pin->digest));

    const Entry *known = catalog_overlay(&session->service->catalog, &session->request->address);
    if (known && known->info && known->durability == MEMORY_ONLY)
        return error_set(ONCECACHE_E_STORE, "the entry is in memory only, so it cannot be pinned");
    return admin_job_start(session, (WriteJob){.write = pin_write}, pin_reply);
}

static Status audit_write(WriteJob *job, Batch *batch) {
    AdminJob *admin_job = admin_job_of(job);
    return store_fsck(batch, request_body(admin_job->session)->audit->repair, &admin_job->faults);
}

static void audit_reply(AdminJob *admin_job) {
    Pb__Verified verified = PB__VERIFIED__INIT;

    verified.faults = admin_job->faults;
    request_reply(admin_job->session, REPLY(VERIFIED, verified, &verified), NULL);
}

Status handle_audit(Session *session) {
    return admin_job_start(session, (WriteJob){.write = audit_write, .outside_batch = true},
                           audit_reply);
}

static Status compact_write(WriteJob *job, Batch *batch) {
    AdminJob *admin_job = admin_job_of(job);

    TRY(database_measure(batch->evictor.database, &admin_job->before, &(uint64_t){0}));
    TRY(eviction_compact(&batch->evictor));
    return database_measure(batch->evictor.database, &admin_job->after, &(uint64_t){0});
}

static void compact_reply(AdminJob *admin_job) {
    Pb__Compacted compacted = PB__COMPACTED__INIT;

    compacted.bytes_before = admin_job->before.file;
    compacted.bytes_after = admin_job->after.file;
    log_info("compacted the store from %s to %s", size_readable(compacted.bytes_before).text,
             size_readable(compacted.bytes_after).text);
    request_reply(admin_job->session, REPLY(COMPACTED, compacted, &compacted), NULL);
}

Status handle_compact(Session *session) {
    return admin_job_start(session, (WriteJob){.write = compact_write, .outside_batch = true},
                           compact_reply);
}

static Status collect_write(WriteJob *job, Batch *batch) {
    AdminJob *admin_job = admin_job_of(job);
    const Pb__Collect *collect = request_body(admin_job->session)->collect;
    const Namespace *space = &admin_job->session->request->address.space;

    TRY(totals_read(batch->evictor.database, space, &admin_job->had));
    TRY(eviction_gc(&batch->evictor, space, collect->shrink ? collect->max_size : UINT64_MAX));
    return totals_read(batch->evictor.database, space, &admin_job->has);
}

static void collect_reply(AdminJob *admin_job) {
    Pb__Collected collected = PB__COLLECTED__INIT;

    collected.entries =
        admin_job->had.entries - MIN(admin_job->had.entries, admin_job->has.entries);
    collected.stored_bytes =
        admin_job->had.stored_bytes - MIN(admin_job->had.stored_bytes, admin_job->has.stored_bytes);
    request_reply(admin_job->session, REPLY(COLLECTED, collected, &collected), NULL);
}

Status handle_collect(Session *session) {
    Catalog *catalog = &session->service->catalog;

    session->request->address = (Address){.space = session->space_state->space};
    hit_buffer_flush(&catalog->hits, catalog->writer);
    return admin_job_start(session, (WriteJob){.write = collect_write, .outside_batch = true},
                           collect_reply);
}
