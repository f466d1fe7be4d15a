/*
 * The requests that only look at the store: Read, List and Survey.
 *
 * A Read gets an entry's attachments. If the entry or its attachments are not on this host, the
 * fleet is asked once. The bytes are charged to the client's quota, and then read on the thread
 * pool. An entry that is damaged is dropped, and the reply is a miss.
 */
#include "daemon/runtime/allocate.h"
#include "daemon/runtime/task.h"
#include "daemon/service/handlers/handlers.h"
#include "daemon/service/service_state.h"
#include "daemon/store/listing.h"
#include "daemon/store/load.h"
#include "proto/message.h"

/* About how many bytes of the reply it takes to list one attachment. */
#define LISTED_PART_SIZE 128

typedef struct ReadTask {
    Task task;
    Session *session;
    Entry *entry;
    Attached *attached;
    Pb__Attachments *reply;
    Payload *payload;
} ReadTask;

static Status read_work(Task *task) {
    ReadTask *read = CONTAINER_OF(task, ReadTask, task);

    return entry_load_attachments(read->session->service->catalog.database, read->entry,
                                  read->attached, request_body(read->session)->read, &read->reply,
                                  &read->payload);
}

static void read_done(Task *task, Status status) {
    ReadTask *read = CONTAINER_OF(task, ReadTask, task);
    Session *session = read->session;

    if (status == STATUS_DAMAGED)
        catalog_note_damage(&session->service->catalog, &read->entry->address,
                            read->entry->info->id);
    if (status == ONCECACHE_OK)
        request_reply(session, REPLY(ATTACHMENTS, attachments, read->reply), read->payload);
    else if (status == ONCECACHE_MISS || status == STATUS_DAMAGED)
        request_reply_miss(session);
    else
        request_reply_error(session, status);

    message_free(read->reply);
    payload_unref(read->payload);
    attached_unref(read->attached);
    entry_unref(read->entry);
    session_unref(session);
    free(read);
}

static Status read_start(Session *session, bool may_ask_fleet);

static void read_after_fleet(Session *session) {
    Status status = read_start(session, false);

    if (status < 0)
        request_reply_error(session, status);
}

/* A hit from the fleet downloads only the required parts, so attachments may still be there. */
static bool read_needs_fleet(const Pb__Read *request, const Entry *entry) {
    if (!entry)
        return request->id.len == 0;
    return entry->info->fleet_attachments > 0 && !request->names_only &&
           !parts_find(PARTS_OF(entry->info), request->name);
}

static Status read_start(Session *session, bool may_ask_fleet) {
    AUTO(entry_unref) Entry *entry = NULL;
    const Pb__Read *request = request_body(session)->read;

    TRY(catalog_find(&session->service->catalog, &session->request->address, &entry));
    if (may_ask_fleet && read_needs_fleet(request, entry) &&
        fleet_wait_start(request_state_new(session, sizeof(FleetWait)), session,
                         (FleetWaiter){.token = "", .wants_attachments = true}, read_after_fleet))
        return ONCECACHE_OK;
    if (entry && read_needs_fleet(request, entry) && !*request->name)
        return error_set(ONCECACHE_E_STORE, "its attachments are in the fleet, which is down, has "
                                            "lost them, or is still being sent them");
    if (!entry || (request->id.len > 0 && !bytes_equal(request->id, entry->info->id))) {
        request_reply_miss(session);
        return ONCECACHE_OK;
    }

    uint64_t size = request->names_only ? 0 : MIN(entry->info->attachment_bytes, READ_BATCH_SIZE);
    size += (uint64_t)entry->info->attachment_count * LISTED_PART_SIZE;
    TRY(session_charge(session, size));

    ReadTask *read = NEW(ReadTask);
    read->session = session_ref(session);
    read->attached = attached_ref(entry->attached);
    read->entry = take(entry);
    task_start(&read->task, session->service->loop, &session->space_state->lane, size, read_work,
               read_done);
    return ONCECACHE_OK;
}

Status handle_read(Session *session) {
    const Pb__Read *request = request_body(session)->read;

    TRY(request_set_address(session, request->digest));
    if (*request->name)
        TRY(part_name_check(request->name));
    return read_start(session, true);
}

Status handle_list(Session *session) {
    AUTO(message_free) Pb__Listing *listing = NULL;
    const Pb__List *list = request_body(session)->list;

    TRY(request_set_page_start(session, list->first));
    TRY(listing_page(&session->service->catalog, &session->request->address, list->limit,
                     &listing));
    request_reply(session, REPLY(LISTING, listing, listing), NULL);
    return ONCECACHE_OK;
}

Status handle_survey(Session *session) {
    AUTO(message_free) Pb__Overview *overview = NULL;

    TRY(listing_namespaces(&session->service->catalog, session->service->settings, &overview));
    request_reply(session, REPLY(OVERVIEW, overview, overview), NULL);
    return ONCECACHE_OK;
}
