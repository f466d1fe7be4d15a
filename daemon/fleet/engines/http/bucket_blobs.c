/*
 * Moves blobs to and from an object store. One connection is slow, so a large blob is downloaded in
 * ranges, several at a time. Each range that finishes frees its request for the next. How a large
 * blob is uploaded is up to the store.
 */
#include <inttypes.h>

#include "daemon/fleet/engines/http/bucket.h"

/* A server may need a while to store this much, after it has received it. */
#define SLOW_ANSWER_SIZE MIB
/* The sockets are served between slices, so that their buffers never fill while the sink works. */
#define SLICE_SIZE (512 * KIB)

static void range_start(HttpRequest *request, const char *key, uint64_t offset, size_t size) {
    const Bucket *bucket = bucket_of(request->client);
    HttpSpec spec = {"GET", .object_limit = size};

    bucket->api->locate(bucket, &spec, key);
    snprintf(spec.header, sizeof spec.header, "range: bytes=%" PRIu64 "-%" PRIu64, offset,
             offset + size - 1);
    http_request_start(request, &spec);
}

/* MISS if the object is gone, or does not have the size `total`. */
static Status range_check(const HttpRequest *request, uint64_t offset, uint64_t total) {
    const Response *response = request->response;
    /* A server may answer with the whole object, which is fine if that was the range. */
    bool whole = response->status == 200;

    if (response->verdict == VERDICT_MISSING || response->status == 416)
        return ONCECACHE_MISS;
    if (!whole && response->status != 206)
        return http_request_error(request);
    if ((whole ? response->length : response->range_total) != total)
        return ONCECACHE_MISS;
    if ((whole ? 0 : response->range_start) != offset || response->overflowed ||
        (request->state == REQUEST_DONE && response->body.size != request->spec.object_limit))
        return error_set(ONCECACHE_E_PROTOCOL,
                         "%s does not send the requested range; check any proxy in front of it",
                         request->client->server->host);
    return ONCECACHE_OK;
}

/* ---- Downloading ---- */

typedef struct Download {
    uint64_t size;
    BlobSink *sink;
    void *context;
} Download;

/* Passes one range to the sink. A retry brings the same bytes, so it continues where it was. */
static Status range_deliver(const Download *download, HttpRequest *request, uint64_t offset) {
    /* Read the response to its very end, or its connection could not be reused. */
    for (size_t done = 0; done < request->spec.object_limit || request->state != REQUEST_DONE;) {
        TRY(http_request_await(request, done));
        Status status = range_check(request, offset, download->size);
        if (status != ONCECACHE_OK)
            return status;

        const Body *body = &request->response->body;
        size_t size = MIN(body->size - done, SLICE_SIZE);
        if (size > 0)
            TRY(download->sink(download->context, body->data + done, size));
        done += size;
    }
    return ONCECACHE_OK;
}

Status bucket_get_blob(EngineConn *conn, const char *name, uint64_t size, BlobSink *sink,
                       void *context) {
    AUTO(http_call_end) HttpClient *client = http_call_begin(conn);
    Download download = {size, sink, context};
    uint64_t count = piece_count(size, PIECE_SIZE);
    char key[OBJECT_KEY_SIZE];
    Status status = object_key(client, BLOB_FOLDER, name, key);

    for (uint64_t range = 0, next = 0; range < count && status == ONCECACHE_OK; range++) {
        for (; next < MIN(range + REQUESTS_MAX, count); next++)
            range_start(&client->requests[next % REQUESTS_MAX], key, next * PIECE_SIZE,
                        MIN(size - next * PIECE_SIZE, PIECE_SIZE));
        status =
            range_deliver(&download, &client->requests[range % REQUESTS_MAX], range * PIECE_SIZE);
    }
    return status;
}

/* ---- Uploading ---- */

Status upload_confirm(const Upload *upload, const HttpRequest *request) {
    HttpRequest *check = &upload->client->requests[REQUESTS_MAX - 1];

    if (request->resent) {
        range_start(check, upload->key, 0, 1);
        TRY(http_request_await(check, SIZE_MAX));
        if (range_check(check, 0, upload->size) == ONCECACHE_OK)
            return ONCECACHE_OK;
    }
    return http_request_error(request);
}

Status upload_abort(const Upload *upload, const HttpSpec *spec, Status cause) {
    HttpClient *client = upload->client;
    Failure failure;

    failure_keep(&failure, cause);
    http_call_end(client);
    if (cause == ONCECACHE_E_UNAVAILABLE || client->conn.engine->stopping)
        http_client_cut_short(client);
    http_request_run(&client->requests[0], spec);
    return failure_raise(&failure);
}

static Status upload_whole(const Upload *upload) {
    const Bucket *bucket = bucket_of(upload->client);
    HttpRequest *request = &upload->client->requests[0];
    AUTO(free) void *body = malloc(upload->size);
    HttpSpec spec = {
        .body = body, .size = upload->size, .slow_answer = upload->size >= SLOW_ANSWER_SIZE};

    if (!body)
        return error_no_memory();
    TRY(upload->source(upload->context, 0, body, upload->size));
    bucket->api->prepare_upload(bucket, &spec, upload->key);
    TRY(http_request_run(request, &spec));
    return response_is_success(request->response) ? ONCECACHE_OK : http_request_error(request);
}

/* The caller renews its lease only from the source, so ask that for nothing while we wait. */
static Status on_upload_wait(void *context) {
    const Upload *upload = context;
    char nothing;

    return upload->source(upload->context, upload->size, &nothing, 0);
}

Status bucket_put_blob(EngineConn *conn, const char *name, uint64_t size, BlobSource *source,
                       void *context) {
    AUTO(http_call_end) HttpClient *client = http_call_begin(conn);
    char key[OBJECT_KEY_SIZE];
    Upload upload = {client, key, size, source, context};

    TRY(object_key(client, BLOB_FOLDER, name, key));
    client->on_wait = on_upload_wait;
    client->wait_context = &upload;
    return size <= PIECE_SIZE ? upload_whole(&upload)
                              : bucket_of(client)->api->upload_pieces(&upload);
}
