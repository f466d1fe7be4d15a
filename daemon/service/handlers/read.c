/*
 * The requests that only look at the store: Read and List.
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
    Waiter dropped;
} ReadTask;

static Status read_work(Task *task) {
    ReadTask *read = CONTAINER_OF(task, ReadTask, task);

    return entry_load_attachments(read->session->service->catalog.database, read->entry,
                                  read->attached, request_body(read->session)->read, &read->reply,
                                  &read->payload);
}

static void read_end(ReadTask *read, Status status) {
    Session *session = read->session;

    if (status == ONCECACHE_OK)
        request_reply(session, REPLY(ATTACHMENTS, attachments, read->reply), read->payload);
    else if (status == ONCECACHE_MISS)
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

static void on_dropped(Waiter *waiter, Entry *entry, Status status) {
    (void)entry;
    read_end(CONTAINER_OF(waiter, ReadTask, dropped), status);
}

static void read_done(Task *task, Status status) {
    ReadTask *read = CONTAINER_OF(task, ReadTask, task);

    read->dropped.done = on_dropped;
    if (status == STATUS_DAMAGED)
        catalog_note_damage(&read->session->service->catalog, &read->entry->address,
                            read->entry->info->id.data, &read->dropped);
    else
        read_end(read, status);
}

static EntryStep read_start;

static void read_after_fleet(Session *session) {
    request_find(session, read_start);
}

/* A hit from the fleet downloads only the required parts, so attachments may still be there. */
static bool read_needs_fleet(const Pb__Read *request, const Entry *entry) {
    if (!entry)
        return request->id.len == 0;
    return entry->info->fleet_attachments > 0 && !request->names_only &&
           !parts_find(PARTS_OF(entry->info), request->name);
}

static Status read_start(Session *session, Entry *entry) {
    const Pb__Read *request = request_body(session)->read;
    bool fleet_asked = session->request->state != NULL;

    if (!session->transport)
        return ONCECACHE_OK;
    if (!fleet_asked && read_needs_fleet(request, entry) &&
        fleet_wait_start(request_state_new(session, sizeof(FleetWait)), session,
                         (FleetWaiter){.token = "", .wants_attachments = true}, read_after_fleet))
        return ONCECACHE_OK;
    if (entry && read_needs_fleet(request, entry) && !*request->name)
        return error_set(ONCECACHE_E_STORE, "its attachments cannot be downloaded: the fleet is "
                                            "down, has evicted them, or has not received them yet");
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
    read->entry = entry_ref(entry);
    task_start(&read->task, session->service->loop, &session->space_state->lane, size, read_work,
               read_done);
    return ONCECACHE_OK;
}

Status handle_read(Session *session) {
    const Pb__Read *request = request_body(session)->read;

    TRY(request_set_address(session, request->digest));
    if (*request->name)
        TRY(part_name_check(request->name));
    request_find(session, read_start);
    return ONCECACHE_OK;
}

static void on_listed(void *context, Status status, Pb__Listing *listing) {
    AUTO(session_unref) Session *session = context;

    if (status < 0)
        request_reply_error(session, status);
    else
        request_reply(session, REPLY(LISTING, listing, listing), NULL);
}

Status handle_list(Session *session) {
    const Pb__List *list = request_body(session)->list;

    TRY(request_set_page_start(session, list->first));
    listing_start(&session->service->catalog, &session->request->address, list->limit, on_listed,
                  session_ref(session));
    return ONCECACHE_OK;
}
