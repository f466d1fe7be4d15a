/*
 * The calls of engine.h, for file:// URLs. Nothing here touches the folder: each call becomes a
 * request to a helper process (helper_pool.c says why), and only a blob's source and sink run on
 * the caller's thread. A connection therefore has no state.
 */
#include "daemon/fleet/engines/folder/folder.h"

#include <string.h>

#include "base/clock.h"
#include "base/quantity.h"
#include "base/text.h"
#include "daemon/fleet/engines/folder/helper_pool.h"
#include "daemon/fleet/engines/folder/messages.h"

/* All waiting hosts poll one cell, and so one metadata server. */
#define POLL_INTERVAL_MIN_MS 500
/* A flush gets fleet.timeout, plus the time that its bytes take at this rate. */
#define FLUSH_BYTES_PER_MS 2000
/* While an upload waits, its source is called this often, so that the caller renews its lease. */
#define SOURCE_INTERVAL_MS 1000

typedef struct FolderEngine {
    FolderSettings settings;
    char label[SETTING_TEXT_SIZE + sizeof "the folder "];
    HelperPool *helpers;
} FolderEngine;

/* ---- Settings ---- */

Status folder_url_parse(char path[SETTING_TEXT_SIZE], const char *url) {
    const char *text = url + strlen("file://");
    size_t length = 0;

    if (strncasecmp(text, "localhost/", strlen("localhost/")) == 0)
        text += strlen("localhost");
    if (*text != '/')
        return error_set(ONCECACHE_E_INVALID,
                         "fleet.url must name a folder that is mounted on this host, with three "
                         "slashes: file:///path");
    if (strpbrk(text, "?#"))
        return error_set(ONCECACHE_E_INVALID, "fleet.url takes no options; in a folder's name, "
                                              "write '?' as %%3F and '#' as %%23");
    for (; *text; text++) {
        uint8_t byte = (uint8_t)*text;
        if (byte == '%') {
            char digits[3] = {0};
            memcpy(digits, text + 1, strnlen(text + 1, 2));
            if (hex_decode(&byte, 1, digits) != 2 || byte == 0)
                return error_set(
                    ONCECACHE_E_INVALID,
                    "fleet.url has a '%%' that is not a valid escape; write it as %%25");
            text += 2;
        }
        path[length++] = (char)byte;
    }
    while (length > 1 && path[length - 1] == '/')
        length--;
    path[length] = '\0';
    return ONCECACHE_OK;
}

static Status folder_open(Engine *engine) {
    const FleetSettings *settings = engine->settings;
    AUTO(free) FolderEngine *shared = calloc(1, sizeof *shared);

    if (!shared)
        return error_no_memory();
    shared->settings.max_size = settings->max_size;
    shared->settings.max_age_ms = settings->max_age_ms;
    shared->settings.read_only = settings->read_only;
    TRY(folder_url_parse(shared->settings.path, settings->url));
    snprintf(shared->label, sizeof shared->label, "the folder %s", shared->settings.path);
    if (!(shared->helpers = helper_pool_new(engine, shared->label)))
        return error_no_memory();
    engine->poll_interval_min_ms = POLL_INTERVAL_MIN_MS;
    engine->shared = take(shared);
    return ONCECACHE_OK;
}

static void folder_close(Engine *engine) {
    FolderEngine *shared = take(engine->shared);

    helper_pool_free(shared->helpers);
    free(shared);
}

static Status folder_conn_new(Engine *engine, EngineConn **conn) {
    if (!(*conn = malloc(sizeof **conn)))
        return error_no_memory();
    **conn = (EngineConn){.engine = engine};
    return ONCECACHE_OK;
}

static void folder_conn_free(EngineConn *conn) {
    free(conn);
}

/* ---- Requests and replies ---- */

static Status request_send(EngineConn *conn, const char *name, FolderRequest *request,
                           Helper **helper) {
    FolderEngine *shared = conn->engine->shared;

    TRY(name_check(name));
    if (shared->settings.read_only && request->call >= CALL_WRITE)
        return error_set(ONCECACHE_E_DENIED, "fleet.read_only forbids a write to %s",
                         shared->label);
    request->settings = shared->settings;
    snprintf(request->name, sizeof request->name, "%s", name);
    conn->engine->requests++;
    TRY(helper_acquire(shared->helpers, helper));
    return helper_send(*helper, request, sizeof *request);
}

/* Returns the reply's status. `cell` gets the bytes that follow a reply to a read. */
static Status reply_receive(Helper *helper, FolderReply *reply, Cell *cell) {
    TRY(helper_receive(helper, reply, sizeof *reply));
    if (cell && reply->has_data) {
        AUTO(free) uint8_t *data = malloc(reply->size + 1);
        if (!data)
            return error_no_memory();
        TRY(helper_receive(helper, data, reply->size));
        cell->data = take(data);
        cell->size = reply->size;
    }
    if (reply->outcome.status != ONCECACHE_PENDING)
        helper_finish(helper, reply->busy);
    return failure_raise(&reply->outcome);
}

static Status call_run(EngineConn *conn, FolderCall call, const char *name, FolderReply *reply,
                       Cell *cell) {
    AUTO(helper_release) Helper *helper = NULL;
    Status status;

    TRY(request_send(conn, name, &(FolderRequest){.call = call}, &helper));
    do
        status = reply_receive(helper, reply, cell);
    while (status == ONCECACHE_PENDING);
    return status;
}

/* ---- Cells ---- */

static Status folder_read(EngineConn *conn, const char *name, Cell *cell) {
    FolderReply reply = {0};

    *cell = (Cell){0};
    Status status = call_run(conn, CALL_READ, name, &reply, cell);
    if (status == ONCECACHE_OK) {
        cell->version = reply.version;
        cell->age_ms = reply.age_ms;
    }
    return status;
}

static Status folder_write(EngineConn *conn, const char *name, const void *data, size_t size,
                           const Version *expected, WriteKind kind) {
    FolderRequest request = {.call = CALL_WRITE, .size = size, .conditional = expected};
    AUTO(helper_release) Helper *helper = NULL;

    (void)kind;
    TRY(cell_check(name, size));
    if (expected)
        request.expected = *expected;
    TRY(request_send(conn, name, &request, &helper));
    TRY(helper_send(helper, data, size));
    return reply_receive(helper, &(FolderReply){0}, NULL);
}

static Status folder_remove_cell(EngineConn *conn, const char *name) {
    return call_run(conn, CALL_REMOVE_CELL, name, &(FolderReply){0}, NULL);
}

static Status folder_find(EngineConn *conn, const char *prefix, char names[2][ENGINE_NAME_SIZE]) {
    FolderReply reply = {0};
    Status status = call_run(conn, CALL_FIND, prefix, &reply, NULL);

    memcpy(names, reply.names, sizeof reply.names);
    return status;
}

/* ---- Blobs ---- */

typedef struct Upload {
    Helper *helper;
    BlobSource *source;
    void *context;
    uint64_t offset;
    char piece[PIECE_SIZE];
} Upload;

/* Waits for the helper to write, and perhaps to flush, what it has been sent. */
static Status upload_wait(Upload *upload) {
    uint64_t called_at = steady_ms();
    uint64_t due_at = called_at + MIN(upload->offset, FLUSH_SIZE) / FLUSH_BYTES_PER_MS;
    Status status;

    while ((status = helper_poll(upload->helper, due_at)) == ONCECACHE_PENDING) {
        if (steady_ms() - called_at >= SOURCE_INTERVAL_MS) {
            TRY(upload->source(upload->context, upload->offset, upload->piece, 0));
            called_at = steady_ms();
        }
    }
    TRY(status);
    return reply_receive(upload->helper, &(FolderReply){0}, NULL);
}

static Status upload_run(Upload *upload, uint64_t size) {
    while (upload->offset < size) {
        size_t length = MIN(size - upload->offset, PIECE_SIZE);
        Failure filled;
        /* The helper writes the previous piece meanwhile. */
        bool goes_on = failure_keep(&filled, upload->source(upload->context, upload->offset,
                                                            upload->piece, length)) >= 0;
        TRY(upload_wait(upload));
        TRY(helper_send(upload->helper, &goes_on, sizeof goes_on));
        if (!goes_on) {
            (void)reply_receive(upload->helper, &(FolderReply){0}, NULL);
            return failure_raise(&filled);
        }
        TRY(helper_send(upload->helper, upload->piece, length));
        upload->offset += length;
    }
    return upload_wait(upload);
}

static Status folder_put_blob(EngineConn *conn, const char *name, uint64_t size, BlobSource *source,
                              void *context) {
    AUTO(helper_release) Helper *helper = NULL;
    AUTO(free) Upload *upload = calloc(1, sizeof *upload);
    uint64_t max_size = conn->engine->settings->max_size;

    if (!upload)
        return error_no_memory();
    if (size > max_size / 2)
        return error_set(ONCECACHE_E_LIMIT,
                         "an entry of %s would take more than half of fleet.max_size (%s); raise "
                         "that on every host",
                         size_readable(size).text, size_readable(max_size).text);
    TRY(request_send(conn, name, &(FolderRequest){.call = CALL_PUT_BLOB, .size = size}, &helper));
    upload->helper = helper;
    upload->source = source;
    upload->context = context;
    return upload_run(upload, size);
}

static Status folder_get_blob(EngineConn *conn, const char *name, uint64_t size, BlobSink *sink,
                              void *context) {
    AUTO(helper_release) Helper *helper = NULL;
    AUTO(free) char *piece = malloc(MIN(size + 1, PIECE_SIZE));
    FolderReply reply;
    Status status;

    if (!piece)
        return error_no_memory();
    TRY(request_send(conn, name, &(FolderRequest){.call = CALL_GET_BLOB, .size = size}, &helper));
    while ((status = reply_receive(helper, &reply, NULL)) == ONCECACHE_PENDING) {
        TRY(helper_receive(helper, piece, reply.size));
        TRY(sink(context, piece, reply.size));
    }
    return status;
}

static Status folder_remove_blob(EngineConn *conn, const char *name, uint64_t size) {
    (void)size;
    return call_run(conn, CALL_REMOVE_BLOB, name, &(FolderReply){0}, NULL);
}

const EngineOps folder_ops = {
    .open = folder_open,
    .close = folder_close,
    .conn_new = folder_conn_new,
    .conn_free = folder_conn_free,
    .read = folder_read,
    .write = folder_write,
    .remove_cell = folder_remove_cell,
    .find = folder_find,
    .put_blob = folder_put_blob,
    .get_blob = folder_get_blob,
    .remove_blob = folder_remove_blob,
};
