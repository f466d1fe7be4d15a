/*
 * Reads, writes, removes and finds objects. bucket_blobs.c moves blobs.
 *
 * Some stores take one write a second to an object, and answer 429 above that. So a write:
 *
 * 1. waits until Engine.write_interval_ms has passed since this host last wrote the object;
 * 2. is sent;
 * 3. after a 429, which usually means that another host has just written, reads the cell. A new
 *    version is a conflict. Otherwise the write is sent again, after a random pause.
 *
 * A hint does none of this waiting. If a write's answer was lost, the retry fails its own
 * condition. It too then reads the cell, and has succeeded if the cell holds what it wrote.
 */
#include "daemon/fleet/engines/http/bucket.h"

#include "base/clock.h"
#include "daemon/fleet/engines/common/network.h"

#define PAGES_MAX 64

#define THROTTLED_FIRST_MS 250
#define THROTTLED_DOUBLINGS 2
/* How much longer than fleet.timeout a throttled write is tried: time for a few other writers. */
#define THROTTLED_GRACE_MS 3000

void bucket_init(Engine *engine, Bucket *bucket, const BucketApi *api, const char *prefix) {
    bucket->api = api;
    bucket->prefix = prefix;
    bucket->mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    engine->shared = bucket;
}

Status bucket_conn_new(Engine *engine, EngineConn **conn) {
    const Bucket *bucket = engine->shared;
    return http_client_new(engine, &bucket->server, conn);
}

Status object_key(const HttpClient *client, const char *folder, const char *name,
                  char key[OBJECT_KEY_SIZE]) {
    TRY(name_check(name));
    snprintf(key, OBJECT_KEY_SIZE, "%s%s%s", bucket_of(client)->prefix, folder, name);
    return ONCECACHE_OK;
}

/* ---- Reading ---- */

Status cell_fetch(HttpClient *client, const char *key, Cell *cell) {
    const Bucket *bucket = bucket_of(client);
    HttpSpec spec = {"GET", .object_limit = CELL_SIZE_MAX};
    HttpRequest *request = &client->requests[1];

    bucket->api->locate(bucket, &spec, key);
    TRY(http_request_run(request, &spec));

    Response *response = request->response;
    if (response->verdict == VERDICT_MISSING)
        return ONCECACHE_MISS;
    if (response->status != 200 || !response_token(response, bucket->api->version_header,
                                                   cell->version.text, sizeof cell->version.text))
        return http_request_error(request);
    cell->age_ms = response_age_ms(response);
    if (response->overflowed)
        return ONCECACHE_OK;

    Body body = response->body;
    response->body = (Body){0};
    cell->size = body.size;
    cell->data = body.data ? (uint8_t *)body.data : malloc(1);
    return cell->data ? ONCECACHE_OK : error_no_memory();
}

Status bucket_read(EngineConn *conn, const char *name, Cell *cell) {
    AUTO(http_call_end) HttpClient *client = http_call_begin(conn);
    char key[OBJECT_KEY_SIZE];

    *cell = (Cell){0};
    TRY(object_key(client, CELL_FOLDER, name, key));
    return cell_fetch(client, key, cell);
}

void search_add(Search *search, const char *key) {
    char name[ENGINE_NAME_SIZE];

    if (name_from_key(name, search->folder, key, strlen(key)))
        names_add(search->names, search->prefix, name);
}

Status bucket_find(EngineConn *conn, const char *prefix, char names[2][ENGINE_NAME_SIZE]) {
    AUTO(http_call_end) HttpClient *client = http_call_begin(conn);
    Search search = {prefix, names};

    names[0][0] = names[1][0] = '\0';
    TRY(object_key(client, CELL_FOLDER, "", search.folder));
    TRY(object_key(client, CELL_FOLDER, prefix, search.key_prefix));
    for (unsigned page = 0; page < PAGES_MAX; page++) {
        TRY(bucket_of(client)->api->list(client, &search));
        if (names[1][0] || !search.token[0])
            return ONCECACHE_OK;
    }
    return error_set(ONCECACHE_E_LIMIT,
                     "%s has too many objects to search by prefix; give the whole key",
                     client->server->host);
}

/* ---- Pacing ---- */

/* When this host may write the object again. If it has been forgotten, a 429 does the pacing. */
static uint64_t pace_free_at(const HttpClient *client, const char *key) {
    uint64_t interval_ms = client->conn.engine->write_interval_ms, free_at = 0;
    Bucket *bucket = bucket_of(client);

    pthread_mutex_lock(&bucket->mutex);
    for (size_t i = 0; i < MIN(bucket->recent_count, RECENT_WRITES_MAX); i++)
        if (strcmp(bucket->recent[i].key, key) == 0)
            free_at = MAX(free_at, bucket->recent[i].at + interval_ms);
    pthread_mutex_unlock(&bucket->mutex);
    return free_at;
}

static void pace_note_write(const HttpClient *client, const char *key) {
    Bucket *bucket = bucket_of(client);

    if (client->conn.engine->write_interval_ms == 0)
        return;
    pthread_mutex_lock(&bucket->mutex);
    size_t slot = bucket->recent_count++ % RECENT_WRITES_MAX;
    snprintf(bucket->recent[slot].key, sizeof bucket->recent[slot].key, "%s", key);
    /* The clock rounds down. */
    bucket->recent[slot].at = steady_ms() + 1;
    pthread_mutex_unlock(&bucket->mutex);
}

static Status sleep_until(const Engine *engine, uint64_t end) {
    for (uint64_t now; (now = steady_ms()) < end;) {
        struct timespec slice = timespec_from_ms(MIN(end - now, WAIT_SLICE_MS));

        TRY(network_check_stopping(engine));
        nanosleep(&slice, NULL);
    }
    return ONCECACHE_OK;
}

typedef Status WriteAttempt(HttpClient *client, ObjectWrite *write);

static Status write_paced(HttpClient *client, ObjectWrite *write, WriteAttempt *attempt) {
    const Engine *engine = client->conn.engine;
    uint64_t due_at = MAX(pace_free_at(client, write->key), steady_ms()), pause_ms;
    uint64_t deadline = time_after(due_at + THROTTLED_GRACE_MS, engine->settings->timeout_ms);

    if (write->kind == WRITE_HINT && due_at > steady_ms())
        return STATUS_CONFLICT;
    for (unsigned count = 0; due_at < deadline; count++) {
        TRY(sleep_until(engine, due_at));
        Status status = attempt(client, write);
        if (status == ONCECACHE_OK)
            pace_note_write(client, write->key);
        if (status != ONCECACHE_PENDING)
            return status;
        TRY(backoff_draw(THROTTLED_FIRST_MS << MIN(count, THROTTLED_DOUBLINGS), &pause_ms));
        due_at = steady_ms() + pause_ms;
    }
    return http_request_error(&client->requests[0]);
}

/* ---- Writing and removing ---- */

Status object_write_send(HttpClient *client, ObjectWrite *write, HttpSpec *spec,
                         const Response **answer) {
    HttpRequest *request = &client->requests[0];
    bool hint = write->kind == WRITE_HINT;

    *answer = NULL;
    spec->final_statuses[0] = 429;
    spec->final_statuses[1] = hint ? 503 : 429;
    TRY(http_request_run(request, spec));
    write->resent |= request->resent;
    *answer = request->response;

    unsigned status = request->response->status;
    if (response_is_success(request->response))
        return ONCECACHE_OK;
    if (request->response->verdict == VERDICT_TRANSIENT)
        return ONCECACHE_PENDING;
    /* 409 is for a write that raced with another. */
    if (!write->expected || (status != 412 && status != 409))
        return http_request_error(request);
    if (status == 412 && write->expected->text[0])
        bucket_of(client)->checks_versions = true;
    return STATUS_CONFLICT;
}

static bool cell_holds(const Cell *cell, const ObjectWrite *write) {
    return cell->data && cell->size == write->size &&
           (write->size == 0 || memcmp(cell->data, write->data, write->size) == 0);
}

static Status cell_write_attempt(HttpClient *client, ObjectWrite *write) {
    const Bucket *bucket = bucket_of(client);
    Status status = bucket->api->put_cell(client, write);
    bool throttled = status == ONCECACHE_PENDING;
    /* Until the server has shown that it checks, a conflict of our own would hide that it does not.
     */
    bool may_be_stale = throttled && bucket->checks_versions;
    bool may_be_done = write->resent && (throttled || status == STATUS_CONFLICT);
    AUTO(cell_clear) Cell cell = {0};

    if (throttled && write->kind == WRITE_HINT)
        return STATUS_CONFLICT;
    if (!write->expected || !(may_be_stale || may_be_done))
        return status;
    TRY(cell_fetch(client, write->key, &cell));
    if (may_be_done && cell_holds(&cell, write))
        return ONCECACHE_OK;
    return may_be_stale && strcmp(cell.version.text, write->expected->text) != 0 ? STATUS_CONFLICT
                                                                                 : status;
}

Status bucket_write(EngineConn *conn, const char *name, const void *data, size_t size,
                    const Version *expected, WriteKind kind) {
    AUTO(http_call_end) HttpClient *client = http_call_begin(conn);
    char key[OBJECT_KEY_SIZE];

    TRY(cell_check(name, size));
    TRY(object_key(client, CELL_FOLDER, name, key));
    return write_paced(client, &(ObjectWrite){key, data, size, expected, kind}, cell_write_attempt);
}

static Status remove_attempt(HttpClient *client, ObjectWrite *write) {
    const Bucket *bucket = bucket_of(client);
    HttpSpec spec = {"DELETE"};
    const Response *answer;

    bucket->api->locate(bucket, &spec, write->key);
    Status status = object_write_send(client, write, &spec, &answer);
    return answer && answer->verdict == VERDICT_MISSING ? ONCECACHE_OK : status;
}

static Status object_remove(EngineConn *conn, const char *folder, const char *name) {
    AUTO(http_call_end) HttpClient *client = http_call_begin(conn);
    char key[OBJECT_KEY_SIZE];

    TRY(object_key(client, folder, name, key));
    return write_paced(client, &(ObjectWrite){key}, remove_attempt);
}

Status bucket_remove_cell(EngineConn *conn, const char *name) {
    return object_remove(conn, CELL_FOLDER, name);
}

Status bucket_remove_blob(EngineConn *conn, const char *name, uint64_t size) {
    (void)size;
    return object_remove(conn, BLOB_FOLDER, name);
}
