/*
 * Verify: reads a namespace's entries from disk and checks their digests, on the thread pool. Each
 * request covers one page, so that the client can show progress or stop. Damaged entries are listed
 * in the reply and, with `repair`, dropped; any other error fails the request.
 */
#include "daemon/runtime/allocate.h"
#include "daemon/service/handlers/handlers.h"
#include "daemon/service/service_state.h"
#include "daemon/store/format/records.h"
#include "daemon/store/load.h"
#include "proto/message.h"

#define PAGE_ENTRIES 1024
#define PAGE_BYTES (64 * MIB)

/* The removal of one damaged entry. */
typedef struct Drop {
    Waiter waiter;
    struct VerifyTask *verify;
    uint8_t id[ONCECACHE_ID_SIZE];
} Drop;

typedef struct VerifyTask {
    Task task;
    Session *session;
    Pb__Verified *reply;
    size_t references; /* one for each entry that is being dropped, and one for the task */
    Drop drops[PAGE_ENTRIES];
} VerifyTask;

static Status address_seek(Database *database, Address *address) {
    AUTO(transaction_end) Transaction transaction = {0};

    TRY(transaction_read(&transaction, database));
    return record_seek(&transaction, address);
}

static Status address_verify(VerifyTask *verify, Database *database, const Address *address) {
    AUTO(message_free) Pb__Record *record = NULL;
    Pb__Verified *reply = verify->reply;
    Status status = entry_verify(database, address, &record);

    reply->entries += status != ONCECACHE_MISS;
    if (record) {
        UsageRow row = record_usage(record, database_page_size(database));
        reply->stored_bytes += usage_bytes(&row);
    }
    if (status != STATUS_DAMAGED)
        return status;
    if (record)
        memcpy(verify->drops[reply->n_damaged].id, record->entry->id.data, ONCECACHE_ID_SIZE);

    Pb__Damage *damage = reply->damaged[reply->n_damaged++] = NEW(Pb__Damage);
    pb__damage__init(damage);
    TRY(string_assign(&damage->cause, error_message()));
    TRY(string_assign(&damage->name, record ? record->entry->key->name : ""));
    return bytes_assign(&damage->digest, address->digest, DIGEST_SIZE);
}

static Status verify_work(Task *task) {
    VerifyTask *verify = CONTAINER_OF(task, VerifyTask, task);
    Database *database = verify->session->service->catalog.database;
    Address address = verify->session->request->address;
    Pb__Verified *reply = verify->reply;
    Status status;

    while ((status = address_seek(database, &address)) == ONCECACHE_OK) {
        if (reply->entries == PAGE_ENTRIES || reply->stored_bytes >= PAGE_BYTES)
            return bytes_assign(&reply->next, address.digest, DIGEST_SIZE);
        TRY(address_verify(verify, database, &address));
        if (!address_advance(&address))
            break;
    }
    return status;
}

/* Replies when the last reference goes. */
static void verify_unref(VerifyTask *verify) {
    Session *session = verify->session;

    if (--verify->references > 0)
        return;
    Status status = failure_raise(&verify->task.result);
    if (status < 0)
        request_reply_error(session, status);
    else
        request_reply(session, REPLY(VERIFIED, verified, verify->reply), NULL);
    message_free(verify->reply);
    session_unref(session);
    free(verify);
}

static void on_dropped(Waiter *waiter, Entry *entry, Status status) {
    (void)entry, (void)status;
    verify_unref(CONTAINER_OF(waiter, Drop, waiter)->verify);
}

static void verify_done(Task *task, Status status) {
    VerifyTask *verify = CONTAINER_OF(task, VerifyTask, task);
    const Session *session = verify->session;
    size_t count =
        status >= 0 && request_body(session)->verify->repair ? verify->reply->n_damaged : 0;
    Address address = session->request->address;

    verify->references = count + 1;
    for (size_t i = 0; i < count; i++) {
        Drop *drop = &verify->drops[i];
        drop->waiter.done = on_dropped;
        drop->verify = verify;
        memcpy(address.digest, verify->reply->damaged[i]->digest.data, DIGEST_SIZE);
        error_format(0, "%s", verify->reply->damaged[i]->cause);
        catalog_note_damage(&session->service->catalog, &address, drop->id, &drop->waiter);
    }
    verify_unref(verify);
}

Status handle_verify(Session *session) {
    const Pb__Verify *request = request_body(session)->verify;

    TRY(session_require(session, request->repair ? RIGHT_PUBLISH : RIGHT_READ));
    TRY(request_set_page_start(session, request->first));

    VerifyTask *verify = NEW(VerifyTask);
    verify->session = session_ref(session);
    verify->reply = NEW(Pb__Verified);
    pb__verified__init(verify->reply);
    verify->reply->damaged = allocate(PAGE_ENTRIES, sizeof(Pb__Damage *));
    task_start(&verify->task, session->service->loop, &session->space_state->lane, PAGE_BYTES,
               verify_work, verify_done);
    return ONCECACHE_OK;
}
