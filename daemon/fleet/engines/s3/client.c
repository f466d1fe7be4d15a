#include "daemon/fleet/engines/s3/client.h"

#include "base/clock.h"
#include "base/random.h"
#include "daemon/fleet/engines/common/network.h"
#include "daemon/fleet/engines/s3/errors.h"

#define XML_SIZE_MAX (256 * KIB)
#define PATH_SIZE ENCODED_SIZE(HOST_SIZE + PREFIX_SIZE + ENGINE_NAME_SIZE + 16)
#define SEND_BUFFER_SIZE (256 * KIB)

#define BACKOFF_FIRST_MS 25
#define BACKOFF_DOUBLINGS 5
#define HURRY_MS 250

Status s3_client_new(EngineSite *site, const S3Address *address, Keyring *keyring,
                     Engine **engine) {
    AUTO(free) S3Client *client = calloc(1, sizeof *client);

    if (!client || !(client->transfers = curl_multi_init()))
        return error_no_memory();
    curl_multi_setopt(client->transfers, CURLMOPT_MAXCONNECTS, (long)REQUESTS_MAX);
    client->engine.site = site;
    client->address = address;
    client->keyring = keyring;
    for (size_t i = 0; i < REQUESTS_MAX; i++)
        client->requests[i].client = client;
    *engine = &take(client)->engine;
    return ONCECACHE_OK;
}

void s3_client_free(Engine *engine) {
    S3Client *client = CONTAINER_OF(engine, S3Client, engine);

    curl_multi_cleanup(client->transfers);
    free(client);
}

static void request_detach(Request *request) {
    if (request->handle) {
        curl_multi_remove_handle(request->client->transfers, request->handle);
        curl_easy_cleanup(take(request->handle));
    }
    curl_slist_free_all(take(request->headers));
}

S3Client *s3_call_begin(Engine *engine) {
    S3Client *client = CONTAINER_OF(engine, S3Client, engine);

    client->setback.status = ONCECACHE_OK;
    client->last_by = 0;
    return client;
}

void s3_call_end(S3Client *client) {
    for (Request *request = client->requests; request < client->requests + REQUESTS_MAX;
         request++) {
        request_detach(request);
        free(request->response.body.data);
        *request = (Request){.client = client};
    }
}

void s3_client_hurry(S3Client *client) {
    client->last_by = steady_ms() + HURRY_MS;
}

/* ---- One try ---- */

/* Only what no earlier try has reached counts, or a failing server could keep us for ever. */
static void request_note_progress(Request *request) {
    size_t position = request->sent;

    if (response_is_success(&request->response))
        position += 1 + request->response.body.size;
    if (position > request->furthest) {
        request->furthest = position;
        request->client->progress_at = steady_ms();
        request->client->setback.status = ONCECACHE_OK;
    }
}

static size_t on_send(char *buffer, size_t size, size_t count, void *context) {
    Request *request = context;

    size = MIN(size * count, request->question.size - request->sent);
    if (size > 0)
        memcpy(buffer, (const char *)request->question.body + request->sent, size);
    request->sent += size;
    request_note_progress(request);
    return size;
}

/* libcurl sends a request again by itself where an idle connection turns out closed. */
static int on_rewind(void *context, curl_off_t offset, int origin) {
    Request *request = context;

    if (origin != SEEK_SET || offset != 0)
        return CURL_SEEKFUNC_FAIL;
    request->sent = 0;
    request->repeated = true;
    return CURL_SEEKFUNC_OK;
}

static size_t on_header(char *line, size_t size, size_t count, void *context) {
    Request *request = context;
    return response_add_header(&request->response, line, size * count) ? size * count : 0;
}

static size_t on_body(char *data, size_t size, size_t count, void *context) {
    Request *request = context;
    size_t limit = request->question.object_limit ? request->question.object_limit : XML_SIZE_MAX;

    if (!response_add_body(&request->response, data, size * count, limit))
        return 0;
    request_note_progress(request);
    return size * count;
}

static void request_path(const Request *request, char path[PATH_SIZE]) {
    const S3Address *address = request->client->address;
    const Question *question = &request->question;
    char plain[PATH_SIZE / 3];

    if (question->name)
        snprintf(plain, sizeof plain, "%s/%s%s%s", address->root, address->prefix, question->folder,
                 question->name);
    else
        snprintf(plain, sizeof plain, "%s", address->root[0] ? address->root : "/");
    url_encode(path, plain, "/");
}

static Status request_attach(Request *request, const char *url) {
    const Question *question = &request->question;
    CURL *handle = request->handle = curl_easy_init();

    if (!handle)
        return error_no_memory();
    TRY(network_prepare(handle, request->client->engine.site, url, request->complaint));
    curl_easy_setopt(handle, CURLOPT_PATH_AS_IS, 1L);
    curl_easy_setopt(handle, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    curl_easy_setopt(handle, CURLOPT_HTTPHEADER, request->headers);
    curl_easy_setopt(handle, CURLOPT_PRIVATE, request);
    curl_easy_setopt(handle, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(handle, CURLOPT_HEADERDATA, request);
    curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(handle, CURLOPT_WRITEDATA, request);
    if (strcmp(question->method, "PUT") == 0 || strcmp(question->method, "POST") == 0) {
        curl_easy_setopt(handle, CURLOPT_UPLOAD, 1L);
        curl_easy_setopt(handle, CURLOPT_UPLOAD_BUFFERSIZE, (long)SEND_BUFFER_SIZE);
        curl_easy_setopt(handle, CURLOPT_INFILESIZE_LARGE, (curl_off_t)question->size);
        curl_easy_setopt(handle, CURLOPT_READFUNCTION, on_send);
        curl_easy_setopt(handle, CURLOPT_READDATA, request);
        curl_easy_setopt(handle, CURLOPT_SEEKFUNCTION, on_rewind);
        curl_easy_setopt(handle, CURLOPT_SEEKDATA, request);
    }
    if (curl_easy_setopt(handle, CURLOPT_CUSTOMREQUEST, question->method) != CURLE_OK ||
        curl_multi_add_handle(request->client->transfers, handle) != CURLM_OK)
        return error_no_memory();
    return ONCECACHE_OK;
}

static Status request_launch(Request *request, const Credentials *credentials) {
    const S3Address *address = request->client->address;
    const Question *question = &request->question;
    char path[PATH_SIZE], url[16 + sizeof address->host + PATH_SIZE + QUERY_SIZE];
    Signable signable = {
        .method = question->method,
        .host = address->host,
        .region = address->region,
        .path = path,
        .query = question->query ? question->query : "",
        .body_digest = request->body_digest,
        .time = time(NULL),
    };

    request_path(request, path);
    snprintf(url, sizeof url, "%s://%s%s%s%s", address->scheme, address->host, path,
             question->query ? "?" : "", signable.query);
    TRY(signature_add(&request->headers, &signable, credentials));
    TRY(header_add(&request->headers, "user-agent: oncecache/" ONCECACHE_VERSION));
    /* Or libcurl spends a round trip on asking whether it may send the body. */
    TRY(header_add(&request->headers, "expect:"));
    if (question->header[0])
        TRY(header_add(&request->headers, "%s", question->header));

    response_reset(&request->response);
    request->sent = 0;
    TRY(request_attach(request, url));
    request->state = REQUEST_RUNNING;
    request->client->engine.site->requests++;
    return ONCECACHE_OK;
}

/* ---- Trying again ---- */

static Status request_try(Request *request) {
    S3Client *client = request->client;
    AUTO(credentials_wipe) Credentials credentials;

    TRY(keyring_get(client->keyring, client->progress_at, &credentials, &request->edition));
    if (request->edition != request->refused_edition)
        return request_launch(request, &credentials);
    /* There are no newer ones, so the refusal stands. */
    request->state = REQUEST_ANSWERED;
    return ONCECACHE_OK;
}

/* The pause is random, so that hosts that were refused together do not come back together. */
static Status request_postpone(Request *request, Status cause) {
    unsigned longest = BACKOFF_FIRST_MS << MIN(request->setbacks, BACKOFF_DOUBLINGS), random;

    failure_keep(&request->client->setback, cause);
    TRY(random_fill(&random, sizeof random));
    request->due_at = steady_ms() + longest / 2 + random % (longest / 2);
    request->state = REQUEST_DUE;
    request->setbacks++;
    request->repeated = true;
    request->refused_edition = 0;
    response_reset(&request->response);
    return ONCECACHE_OK;
}

static bool connection_broke(CURLcode code) {
    return code == CURLE_SEND_ERROR || code == CURLE_RECV_ERROR || code == CURLE_GOT_NOTHING ||
           code == CURLE_PARTIAL_FILE;
}

static Status request_conclude(Request *request, CURLcode code) {
    S3Client *client = request->client;
    Response *response = &request->response;
    /* A server that refuses may hang up without reading all that we send. */
    bool refused_early = response->status >= 300 && connection_broke(code);

    request_detach(request);
    if (code != CURLE_OK && !response->overflowed && !refused_early) {
        Status status = network_failure(client->address->host, code, request->complaint);
        return connection_broke(code) ? request_postpone(request, status) : status;
    }
    response_finish(response, !request->question.object_limit);
    if (refusal_is_passing(response))
        return request_postpone(request, s3_request_refusal(request));
    request->state = REQUEST_ANSWERED;
    if (refusal_blames_credentials(response) && !request->refused_edition) {
        keyring_doubt(client->keyring, request->edition);
        request->refused_edition = request->edition;
        request->state = REQUEST_DUE;
    }
    return ONCECACHE_OK;
}

/* ---- Waiting ---- */

/* Does all that can be done now, and says how long nothing more is due. */
static Status client_advance(S3Client *client, int *idle_ms) {
    uint64_t now = steady_ms(), due_at = now + WAIT_SLICE_MS;
    int count;

    for (size_t i = 0; i < REQUESTS_MAX; i++)
        if (client->requests[i].state == REQUEST_DUE && client->requests[i].due_at <= now)
            TRY(request_try(&client->requests[i]));
    if (curl_multi_perform(client->transfers, &count) != CURLM_OK)
        return error_no_memory();
    for (const CURLMsg *end; (end = curl_multi_info_read(client->transfers, &count));) {
        char *request;
        curl_easy_getinfo(end->easy_handle, CURLINFO_PRIVATE, &request);
        TRY(request_conclude((Request *)request, end->data.result));
    }
    for (size_t i = 0; i < REQUESTS_MAX; i++)
        if (client->requests[i].state == REQUEST_DUE)
            due_at = MIN(due_at, MAX(client->requests[i].due_at, now));
    *idle_ms = (int)(due_at - now);
    return ONCECACHE_OK;
}

static Status client_check_patience(const S3Client *client) {
    const EngineSite *site = client->engine.site;

    if (client->last_by)
        return steady_ms() < client->last_by
                   ? ONCECACHE_OK
                   : error_set(ONCECACHE_E_UNAVAILABLE, "%s is too slow", client->address->host);
    TRY(network_check_stopping(site));
    Status status = network_check_patience(site, client->address->host, client->progress_at);
    return status < 0 && client->setback.status < 0 ? failure_raise(&client->setback) : status;
}

Status s3_request_start(Request *request, const Question *question) {
    request_detach(request);
    *request = (Request){*question, request->response, REQUEST_DUE, .client = request->client};
    response_reset(&request->response);
    return digest_hex_of(question->body, question->size, request->body_digest);
}

Status s3_request_await(Request *request, size_t size) {
    S3Client *client = request->client;
    const Response *response = &request->response;

    /* The time that the caller took since the last wait is not the server's fault. */
    client->progress_at = steady_ms();
    for (int idle_ms;;) {
        TRY(client_check_patience(client));
        TRY(client_advance(client, &idle_ms));
        if (request->state == REQUEST_ANSWERED ||
            (response_is_success(response) && response->body.size > size))
            return ONCECACHE_OK;
        curl_multi_poll(client->transfers, NULL, 0, idle_ms, NULL);
    }
}

Status s3_client_ask(S3Client *client, const Question *question, Request **request) {
    *request = &client->requests[0];
    TRY(s3_request_start(*request, question));
    return s3_request_await(*request, SIZE_MAX);
}

Status s3_request_refusal(const Request *request) {
    return s3_refusal(request->client->address->host, request->question.method, &request->response);
}
