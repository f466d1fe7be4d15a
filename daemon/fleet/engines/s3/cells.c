/* A cell is one object, and its version is the object's ETag. */
#include "daemon/fleet/engines/s3/cells.h"

#include "daemon/fleet/engines/common/name_check.h"
#include "daemon/fleet/engines/s3/xml.h"

/* A page may be short, or hold objects that are not ours. */
#define PAGE_KEYS 16
#define PAGES_MAX 64

/* Both times are the server's, each cut to a second. */
static uint64_t response_age_ms(const Response *response) {
    if (response->modified <= 0 || response->date <= response->modified)
        return 0;
    return (uint64_t)(response->date - response->modified - 1) * 1000;
}

static Status cell_fetch(S3Client *client, const char *name, Cell *cell) {
    S3Request *request;

    TRY(s3_client_request(client,
                          &(S3RequestSpec){"GET", CELL_FOLDER, name, .object_limit = CELL_SIZE_MAX},
                          &request));
    Response *response = &request->response;
    if (response_has_code(response, "NoSuchKey"))
        return ONCECACHE_MISS;
    if (response->status != 200 || !response->etag.text[0])
        return s3_request_error(request);
    cell->version = response->etag;
    cell->age_ms = response_age_ms(response);
    if (response->overflowed)
        return ONCECACHE_OK;

    Body body = response->body;
    response->body = (Body){0};
    cell->size = body.size;
    cell->data = body.data ? (uint8_t *)body.data : malloc(1);
    return cell->data ? ONCECACHE_OK : error_no_memory();
}

Status s3_cell_read(Engine *engine, const char *name, Cell *cell) {
    AUTO(s3_call_end) S3Client *client = s3_call_begin(engine);

    *cell = (Cell){0};
    TRY(name_check(name));
    return cell_fetch(client, name, cell);
}

/* A write whose answer was lost fails its own condition when it is sent again. */
static Status cell_confirm(S3Client *client, const char *name, const void *data, size_t size) {
    AUTO(cell_clear) Cell cell = {0};

    TRY(cell_fetch(client, name, &cell));
    return cell.data && cell.size == size && (size == 0 || memcmp(cell.data, data, size) == 0)
               ? ONCECACHE_OK
               : STATUS_CONFLICT;
}

Status s3_cell_write(Engine *engine, const char *name, const void *data, size_t size,
                     const Version *expected, bool announce) {
    AUTO(s3_call_end) S3Client *client = s3_call_begin(engine);
    S3RequestSpec spec = {"PUT", CELL_FOLDER, name, .body = data, .size = size};
    S3Request *request;

    (void)announce;
    TRY(cell_check(name, size));
    if (expected && expected->text[0])
        snprintf(spec.header, sizeof spec.header, "if-match: %s", expected->text);
    else if (expected)
        snprintf(spec.header, sizeof spec.header, "if-none-match: *");
    TRY(s3_client_request(client, &spec, &request));

    const Response *response = &request->response;
    if (response_is_success(response))
        return ONCECACHE_OK;
    if (expected && response->status == 501)
        return STATUS_UNSUPPORTED;
    /* 409 is for a write that raced with another, and NoSuchKey for a cell that has gone. */
    if (expected && (response->status == 412 || response->status == 409 ||
                     response_has_code(response, "NoSuchKey")))
        return request->resent ? cell_confirm(client, name, data, size) : STATUS_CONFLICT;
    return s3_request_error(request);
}

static void listing_query(char query[QUERY_SIZE], const char *token, const char *start,
                          const char *prefix) {
    if (token[0]) {
        url_encode(query = stpcpy(query, "continuation-token="), token, "");
        query = stpcpy(query + strlen(query), "&");
    }
    query += sprintf(query, "list-type=2&max-keys=%d&prefix=", PAGE_KEYS);
    url_encode(query, start, "");
    url_encode(query + strlen(query), prefix, "");
}

Status s3_cells_find(Engine *engine, const char *prefix, char names[2][ENGINE_NAME_SIZE]) {
    AUTO(s3_call_end) S3Client *client = s3_call_begin(engine);
    char start[PREFIX_SIZE + sizeof CELL_FOLDER], key[sizeof start + ENGINE_NAME_SIZE];
    char query[QUERY_SIZE], token[S3_TOKEN_SIZE] = "", name[ENGINE_NAME_SIZE];
    S3Request *request;

    names[0][0] = names[1][0] = '\0';
    TRY(name_check(prefix));
    snprintf(start, sizeof start, "%s" CELL_FOLDER, client->address->prefix);
    for (unsigned page = 0; page < PAGES_MAX; page++) {
        listing_query(query, token, start, prefix);
        TRY(s3_client_request(client, &(S3RequestSpec){"GET", .query = query}, &request));

        const char *xml = response_text(&request->response);
        if (!response_is_success(&request->response) || request->response.overflowed ||
            !xml_has(xml, "ListBucketResult"))
            return s3_request_error(request);
        xml_next(xml, "NextContinuationToken", token, sizeof token);
        while ((xml = xml_next(xml, "Key", key, sizeof key)))
            if (name_from_key(name, start, key, strlen(key)) && names_add(names, prefix, name))
                return ONCECACHE_OK;
        if (!token[0])
            return ONCECACHE_OK;
    }
    return error_set(ONCECACHE_E_LIMIT, "%s has too many other objects to search",
                     client->address->host);
}
