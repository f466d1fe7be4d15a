/*
 * A request is SCHEDULED, then RUNNING, then DONE. Each try gets the current credentials, is
 * signed, and runs on libcurl's multi handle. When a try ends:
 *
 * - After a broken connection or a transient error such as a 503, the request is scheduled again,
 *   with a random exponential backoff.
 * - If the credentials were refused, they are read again, and the request is repeated only if they
 *   have changed.
 * - Any other response makes the request DONE, and the caller judges it.
 *
 * There is no limit on the number of tries. A wait fails once no request has made progress for
 * fleet.timeout, and then reports the cause of the latest retry.
 */
#include "daemon/fleet/engines/s3/client.h"

#include <assert.h>

#include "base/clock.h"
#include "base/random.h"
#include "daemon/fleet/engines/common/network.h"

#define XML_SIZE_MAX (256 * KIB)
#define PATH_SIZE ENCODED_SIZE(HOST_SIZE + PREFIX_SIZE + ENGINE_NAME_SIZE + 16)
#define SEND_BUFFER_SIZE (256 * KIB)

#define BACKOFF_FIRST_MS 25
#define BACKOFF_DOUBLINGS 5
#define CUT_SHORT_MS 250

Status s3_client_new(Engine *engine, EngineConn **conn) {
    const S3Shared *shared = engine->shared;
    AUTO(free) S3Client *client = calloc(1, sizeof *client);

    if (!client || !(client->multi = curl_multi_init()))
        return error_no_memory();
    curl_multi_setopt(client->multi, CURLMOPT_MAXCONNECTS, (long)REQUESTS_MAX);
    client->conn.engine = engine;
    client->address = &shared->address;
    client->provider = shared->provider;
    for (size_t i = 0; i < REQUESTS_MAX; i++)
        client->requests[i].client = client;
    *conn = &take(client)->conn;
    return ONCECACHE_OK;
}

void s3_client_free(EngineConn *conn) {
    S3Client *client = CONTAINER_OF(conn, S3Client, conn);

    curl_multi_cleanup(client->multi);
    free(client);
}

static void request_detach(S3Request *request) {
    if (request->handle) {
        curl_multi_remove_handle(request->client->multi, request->handle);
        curl_easy_cleanup(take(request->handle));
    }
    curl_slist_free_all(take(request->headers));
}

S3Client *s3_call_begin(EngineConn *conn) {
    S3Client *client = CONTAINER_OF(conn, S3Client, conn);

    client->last_error.status = ONCECACHE_OK;
    client->hard_deadline = 0;
    return client;
}

void s3_call_end(S3Client *client) {
    for (S3Request *request = client->requests; request < client->requests + REQUESTS_MAX;
         request++) {
        request_detach(request);
        free(request->response.body.data);
        *request = (S3Request){.client = client};
    }
}

void s3_client_cut_short(S3Client *client) {
    client->hard_deadline = steady_ms() + CUT_SHORT_MS;
}

/* ---- One try ---- */

/* Only bytes beyond those of earlier tries count, or a failing server could keep us for ever. */
static void request_track_progress(S3Request *request) {
    size_t position = request->sent;

    if (response_is_success(&request->response))
        position += 1 + request->response.body.size;
    if (position > request->furthest) {
        request->furthest = position;
        request->client->progress_at = steady_ms();
        request->client->last_error.status = ONCECACHE_OK;
    }
}

static size_t on_send(char *buffer, size_t size, size_t count, void *context) {
    S3Request *request = context;

    size = MIN(size * count, request->spec.size - request->sent);
    if (size > 0)
        memcpy(buffer, (const char *)request->spec.body + request->sent, size);
    request->sent += size;
    request_track_progress(request);
    return size;
}

/* libcurl sends a request again by itself where an idle connection turns out closed. */
static int on_rewind(void *context, curl_off_t offset, int origin) {
    S3Request *request = context;

    if (origin != SEEK_SET || offset != 0)
        return CURL_SEEKFUNC_FAIL;
    request->sent = 0;
    request->resent = true;
    return CURL_SEEKFUNC_OK;
}

static size_t on_header(char *line, size_t size, size_t count, void *context) {
    S3Request *request = context;
    return response_add_header(&request->response, line, size * count) ? size * count : 0;
}

static size_t on_body(char *data, size_t size, size_t count, void *context) {
    S3Request *request = context;
    size_t limit = request->spec.object_limit ? request->spec.object_limit : XML_SIZE_MAX;

    if (!response_add_body(&request->response, data, size * count, limit))
        return 0;
    request_track_progress(request);
    return size * count;
}

static void request_path(const S3Request *request, char path[PATH_SIZE]) {
    const S3Address *address = request->client->address;
    const S3RequestSpec *spec = &request->spec;
    char plain[PATH_SIZE / 3];

    if (spec->name)
        snprintf(plain, sizeof plain, "%s/%s%s%s", address->root, address->prefix, spec->folder,
                 spec->name);
    else
        snprintf(plain, sizeof plain, "%s", address->root[0] ? address->root : "/");
    url_encode(path, plain, "/");
}

static Status request_attach(S3Request *request, const char *url) {
    const S3RequestSpec *spec = &request->spec;
    CURL *handle = request->handle = curl_easy_init();

    if (!handle)
        return error_no_memory();
    TRY(network_prepare(handle, request->client->conn.engine, url, request->errbuf));
    curl_easy_setopt(handle, CURLOPT_PATH_AS_IS, 1L);
    curl_easy_setopt(handle, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    curl_easy_setopt(handle, CURLOPT_HTTPHEADER, request->headers);
    curl_easy_setopt(handle, CURLOPT_PRIVATE, request);
    curl_easy_setopt(handle, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(handle, CURLOPT_HEADERDATA, request);
    curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(handle, CURLOPT_WRITEDATA, request);
    if (strcmp(spec->method, "PUT") == 0 || strcmp(spec->method, "POST") == 0) {
        curl_easy_setopt(handle, CURLOPT_UPLOAD, 1L);
        curl_easy_setopt(handle, CURLOPT_UPLOAD_BUFFERSIZE, (long)SEND_BUFFER_SIZE);
        curl_easy_setopt(handle, CURLOPT_INFILESIZE_LARGE, (curl_off_t)spec->size);
        curl_easy_setopt(handle, CURLOPT_READFUNCTION, on_send);
        curl_easy_setopt(handle, CURLOPT_READDATA, request);
        curl_easy_setopt(handle, CURLOPT_SEEKFUNCTION, on_rewind);
        curl_easy_setopt(handle, CURLOPT_SEEKDATA, request);
    }
    if (curl_easy_setopt(handle, CURLOPT_CUSTOMREQUEST, spec->method) != CURLE_OK ||
        curl_multi_add_handle(request->client->multi, handle) != CURLM_OK)
        return error_no_memory();
    return ONCECACHE_OK;
}

static Status request_launch(S3Request *request, const Credentials *credentials) {
    const S3Address *address = request->client->address;
    const S3RequestSpec *spec = &request->spec;
    char path[PATH_SIZE], url[16 + sizeof address->host + PATH_SIZE + QUERY_SIZE];
    SigningInput signing_input = {
        .method = spec->method,
        .host = address->host,
        .region = address->region,
        .path = path,
        .query = spec->query ? spec->query : "",
        .body_digest = request->body_digest,
        .time = time(NULL),
    };

    assert(!request->handle && !request->headers);
    request_path(request, path);
    snprintf(url, sizeof url, "%s://%s%s%s%s", address->scheme, address->host, path,
             spec->query ? "?" : "", signing_input.query);
    TRY(signature_add(&request->headers, &signing_input, credentials));
    TRY(header_add(&request->headers, "user-agent: oncecache/" ONCECACHE_VERSION));
    /* Otherwise libcurl spends a round trip asking whether it may send the body. */
    TRY(header_add(&request->headers, "expect:"));
    if (spec->header[0])
        TRY(header_add(&request->headers, "%s", spec->header));

    response_reset(&request->response);
    request->sent = 0;
    TRY(request_attach(request, url));
    request->state = REQUEST_RUNNING;
    request->client->conn.engine->requests++;
    return ONCECACHE_OK;
}

/* ---- Retries ---- */

static Status request_try(S3Request *request) {
    S3Client *client = request->client;
    AUTO(credentials_wipe) Credentials credentials;

    TRY(credential_provider_get(client->provider, client->progress_at, &credentials,
                                &request->generation));
    if (request->generation != request->refused_generation)
        return request_launch(request, &credentials);
    /* These credentials were just refused, so the previous response is final. */
    request->state = REQUEST_DONE;
    return ONCECACHE_OK;
}

/* The pause is random, so that hosts that were refused together do not come back together. */
static Status request_schedule_retry(S3Request *request, Status cause) {
    unsigned longest = BACKOFF_FIRST_MS << MIN(request->retries, BACKOFF_DOUBLINGS), random;

    failure_keep(&request->client->last_error, cause);
    TRY(random_fill(&random, sizeof random));
    request->due_at = steady_ms() + longest / 2 + random % (longest / 2);
    request->state = REQUEST_SCHEDULED;
    request->retries++;
    request->resent = true;
    request->refused_generation = 0;
    response_reset(&request->response);
    return ONCECACHE_OK;
}

static bool connection_broke(CURLcode code) {
    return code == CURLE_SEND_ERROR || code == CURLE_RECV_ERROR || code == CURLE_GOT_NOTHING ||
           code == CURLE_PARTIAL_FILE;
}

static Status request_finish(S3Request *request, CURLcode code) {
    S3Client *client = request->client;
    Response *response = &request->response;
    /* A server that refuses may hang up without reading all that we send. */
    bool refused_early = response->status >= 300 && connection_broke(code);

    assert(request->state == REQUEST_RUNNING);
    request_detach(request);
    if (code != CURLE_OK && !response->overflowed && !refused_early) {
        Status status = network_error(client->address->host, code, request->errbuf);
        return connection_broke(code) ? request_schedule_retry(request, status) : status;
    }
    response_finish(response, !request->spec.object_limit);
    if (response_is_transient(response))
        return request_schedule_retry(request, s3_request_error(request));
    request->state = REQUEST_DONE;
    if (response_blames_credentials(response) && !request->refused_generation) {
        credential_provider_invalidate(client->provider, request->generation);
        request->refused_generation = request->generation;
        request->state = REQUEST_SCHEDULED;
    }
    return ONCECACHE_OK;
}

/* ---- Waiting ---- */

/*
 * Starts the tries that are due, moves bytes, and sets `idle_ms` to how long the caller may sleep.
 */
static Status client_advance(S3Client *client, int *idle_ms) {
    uint64_t now = steady_ms(), due_at = now + WAIT_SLICE_MS;
    int count;

    for (size_t i = 0; i < REQUESTS_MAX; i++)
        if (client->requests[i].state == REQUEST_SCHEDULED && client->requests[i].due_at <= now)
            TRY(request_try(&client->requests[i]));
    if (curl_multi_perform(client->multi, &count) != CURLM_OK)
        return error_no_memory();
    for (const CURLMsg *end; (end = curl_multi_info_read(client->multi, &count));) {
        char *request;
        curl_easy_getinfo(end->easy_handle, CURLINFO_PRIVATE, &request);
        TRY(request_finish((S3Request *)request, end->data.result));
    }
    for (size_t i = 0; i < REQUESTS_MAX; i++)
        if (client->requests[i].state == REQUEST_SCHEDULED)
            due_at = MIN(due_at, MAX(client->requests[i].due_at, now));
    *idle_ms = (int)(due_at - now);
    return ONCECACHE_OK;
}

static Status client_check_timeout(const S3Client *client) {
    const Engine *engine = client->conn.engine;

    if (client->hard_deadline)
        return steady_ms() < client->hard_deadline
                   ? ONCECACHE_OK
                   : error_set(ONCECACHE_E_UNAVAILABLE, "%s is too slow", client->address->host);
    TRY(network_check_stopping(engine));
    Status status = network_check_timeout(engine, client->address->host, client->progress_at);
    return status < 0 && client->last_error.status < 0 ? failure_raise(&client->last_error)
                                                       : status;
}

Status s3_request_start(S3Request *request, const S3RequestSpec *spec) {
    request_detach(request);
    *request = (S3Request){*spec, request->response, REQUEST_SCHEDULED, .client = request->client};
    response_reset(&request->response);
    return digest_hex_of(spec->body, spec->size, request->body_digest);
}

Status s3_request_await(S3Request *request, size_t size) {
    S3Client *client = request->client;
    const Response *response = &request->response;

    assert(request->state != REQUEST_IDLE);
    /* The time that the caller took since the last wait is not the server's fault. */
    client->progress_at = steady_ms();
    for (int idle_ms;;) {
        TRY(client_check_timeout(client));
        TRY(client_advance(client, &idle_ms));
        if (request->state == REQUEST_DONE ||
            (response_is_success(response) && response->body.size > size))
            return ONCECACHE_OK;
        curl_multi_poll(client->multi, NULL, 0, idle_ms, NULL);
    }
}

Status s3_client_request(S3Client *client, const S3RequestSpec *spec, S3Request **request) {
    *request = &client->requests[0];
    TRY(s3_request_start(*request, spec));
    return s3_request_await(*request, SIZE_MAX);
}

Status s3_request_error(const S3Request *request) {
    return response_error(request->client->address->host, request->spec.method, &request->response);
}
