#include "daemon/fleet/engines/s3/response.h"

#include <curl/curl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "base/text.h"

/* ---- XML ---- */

/* Returns what follows the next opening tag, or NULL. */
static const char *element_find(const char *xml, const char *element) {
    size_t length = strlen(element);

    while ((xml = strchr(xml, '<'))) {
        xml++;
        if (strncmp(xml, element, length) == 0 && xml[length] && strchr("> \t\r\n", xml[length])) {
            xml = strchr(xml, '>');
            return xml ? xml + 1 : NULL;
        }
    }
    return NULL;
}

/* Reads what follows an '&'. Returns 0 for anything but an ASCII character. */
static char entity_decode(const char **xml) {
    static const struct {
        const char *name;
        char character;
    } entities[] = {{"amp;", '&'}, {"lt;", '<'}, {"gt;", '>'}, {"quot;", '"'}, {"apos;", '\''}};
    const char *name = *xml;
    char *end;

    for (size_t i = 0; i < COUNT_OF(entities); i++) {
        if (strncmp(name, entities[i].name, strlen(entities[i].name)) == 0) {
            *xml += strlen(entities[i].name);
            return entities[i].character;
        }
    }
    if (name[0] != '#')
        return 0;
    unsigned long code = name[1] == 'x' ? strtoul(name + 2, &end, 16) : strtoul(name + 1, &end, 10);
    if (*end != ';' || code > 127)
        return 0;
    *xml = end + 1;
    return (char)code;
}

static bool text_decode(const char *xml, char *text, size_t capacity) {
    size_t used = 0;

    while (*xml != '<') {
        char character = *xml++;
        if (character == '&')
            character = entity_decode(&xml);
        if (!character || used + 1 >= capacity)
            return false;
        text[used++] = character;
    }
    text[used] = '\0';
    return xml[1] == '/' && text_is_clean(text);
}

const char *xml_next(const char *xml, const char *element, char *text, size_t capacity) {
    while ((xml = element_find(xml, element)))
        if (text_decode(xml, text, capacity))
            return xml;
    text[0] = '\0';
    return NULL;
}

bool xml_has(const char *xml, const char *element) {
    return element_find(xml, element);
}

/* ---- Headers and body ---- */

#define HEAD_SIZE_MAX (64 * KIB)
#define ERROR_SIZE_MAX (64 * KIB)

void response_reset(Response *response) {
    *response = (Response){.body = {response->body.data, 0, response->body.capacity}};
}

static uint64_t number_at(const char *text) {
    uint64_t number;
    return text && decimal_parse(text, strspn(text, DECIMALS), &number) ? number : 0;
}

/* Keeps only values that are safe to repeat in a header, in XML or in a message. */
static void token_keep(char *out, size_t capacity, const char *value) {
    size_t length = strspn(value, ALPHANUMERICS "\"-_.:/+=~");

    if (!value[length] && length < capacity)
        memcpy(out, value, length + 1);
}

static void header_keep(Response *response, const char *name, const char *value) {
    if (strcasecmp(name, "etag") == 0) {
        token_keep(response->etag.text, sizeof response->etag.text, value);
    } else if (strcasecmp(name, "x-amz-bucket-region") == 0) {
        token_keep(response->region, sizeof response->region, value);
    } else if (strcasecmp(name, "date") == 0) {
        response->date = curl_getdate(value, NULL);
    } else if (strcasecmp(name, "last-modified") == 0) {
        response->modified = curl_getdate(value, NULL);
    } else if (strcasecmp(name, "content-length") == 0) {
        response->length = number_at(value);
    } else if (strcasecmp(name, "content-range") == 0) {
        const char *slash = strchr(value, '/');
        response->range_start = number_at(strpbrk(value, DECIMALS));
        response->range_total = slash ? number_at(slash + 1) : 0;
    }
}

bool response_add_header(Response *response, const char *line, size_t size) {
    size_t head_size = response->head_size + size;
    char text[256], *value = text;

    while (size > 0 && strchr(" \t\r\n", line[size - 1]))
        size--;
    /* Trailers are ignored, so that they cannot change the meaning of a body already used. */
    if (size < sizeof text && response->body.size == 0) {
        memcpy(text, line, size);
        text[size] = '\0';
        if (strncmp(text, "HTTP/", 5) == 0) {
            response_reset(response);
            strsep(&value, " ");
            response->status = (unsigned)MIN(number_at(value), 999);
        } else if (strsep(&value, ":") && value) {
            header_keep(response, text, value + strspn(value, " \t"));
        }
    }
    response->head_size = head_size;
    return head_size <= HEAD_SIZE_MAX;
}

bool response_add_body(Response *response, const void *data, size_t size, size_t limit) {
    Body *body = &response->body;

    if (!response_is_success(response))
        limit = ERROR_SIZE_MAX;
    if (response->length > limit || body->size + size > limit) {
        response->overflowed = true;
        return false;
    }
    if (body->size + size >= body->capacity) {
        size_t needed = body->size + size;
        size_t capacity =
            (needed <= response->length ? response->length : MIN(2 * needed, limit)) + 1;
        char *larger = realloc(body->data, capacity);
        if (!larger)
            return false;
        body->data = larger;
        body->capacity = capacity;
    }
    memcpy(body->data + body->size, data, size);
    body->size += size;
    body->data[body->size] = '\0';
    return true;
}

void response_finish(Response *response, bool xml) {
    const char *text = response_text(response);

    if ((xml || !response_is_success(response)) && xml_has(text, "Error") &&
        !xml_next(text, "Code", response->code, sizeof response->code))
        strcpy(response->code, "Error");
}

bool response_is_success(const Response *response) {
    return response->status / 100 == 2 && !response->code[0];
}

bool response_has_code(const Response *response, const char *code) {
    return strcmp(response->code, code) == 0;
}

const char *response_text(const Response *response) {
    return response->body.size > 0 ? response->body.data : "";
}

/* ---- Errors ---- */

#define EXPIRED "says that the credentials have expired; renew them, or use a credential_process"
#define BAD_TOKEN "refuses the credentials' session token"
#define FULL "is full; make room, or let a lifecycle rule expire old objects"

static const struct {
    const char *code;
    Status status;
    const char *advice;
} known_errors[] = {
    {"InvalidAccessKeyId", ONCECACHE_E_DENIED,
     "does not know the access key id; check the credentials, and fleet.endpoint"},
    {"SignatureDoesNotMatch", ONCECACHE_E_DENIED,
     "refuses the signature; check the secret access key"},
    {"ExpiredToken", ONCECACHE_E_DENIED, EXPIRED},
    {"TokenRefreshRequired", ONCECACHE_E_DENIED, EXPIRED},
    {"InvalidToken", ONCECACHE_E_DENIED, BAD_TOKEN},
    {"InvalidTokenId", ONCECACHE_E_DENIED, BAD_TOKEN},
    {"RequestTimeTooSkewed", ONCECACHE_E_DENIED,
     "needs this host's clock to be within 15 minutes of its own; set the clock"},
    {"AccessDenied", ONCECACHE_E_DENIED,
     "denies access; see the permissions in docs/fleet.md, where even a miss needs s3:ListBucket"},
    {"NoSuchBucket", ONCECACHE_E_INVALID, "has no bucket of the name in fleet.url; create it"},
    {"InvalidBucketName", ONCECACHE_E_INVALID, "takes no bucket of the name in fleet.url"},
    {"QuotaExceeded", ONCECACHE_E_LIMIT, FULL},
    {"XMinioStorageFull", ONCECACHE_E_LIMIT, FULL},
    {"XMinioAdminBucketQuotaExceeded", ONCECACHE_E_LIMIT, FULL},
    {"EntityTooLarge", ONCECACHE_E_LIMIT, "takes no object of this size"},
};

bool response_is_transient(const Response *response) {
    unsigned status = response->status;

    /* The named errors can also come in the body of a 200, or with a 400. */
    return status == 408 || status == 429 || status == 500 || (status >= 502 && status <= 504) ||
           response_has_code(response, "InternalError") ||
           response_has_code(response, "SlowDown") || response_has_code(response, "RequestTimeout");
}

bool response_blames_credentials(const Response *response) {
    for (size_t i = 0; i < COUNT_OF(known_errors); i++)
        if (response_has_code(response, known_errors[i].code))
            return known_errors[i].status == ONCECACHE_E_DENIED;
    return response->status == 401 || response->status == 403;
}

static Status error_by_http_status(const char *server, const Response *response, const char *what) {
    const char *text = response_text(response);
    bool moved = response->status / 100 == 3;
    char region[REGION_SIZE], message[256];

    if (!xml_next(text, "Region", region, sizeof region))
        snprintf(region, sizeof region, "%s", response->region);
    if (moved || response_has_code(response, "AuthorizationHeaderMalformed"))
        return error_set(ONCECACHE_E_INVALID, "%s %s; %s%s (%s)", server,
                         moved ? "redirects, which is not followed" : "expects another region",
                         region[0] ? "set fleet.region to "
                                   : "check fleet.region and fleet.endpoint",
                         region, what);
    if (response_blames_credentials(response))
        return error_set(ONCECACHE_E_DENIED, "%s refuses the credentials (%s)", server, what);
    if (response->status == 507)
        return error_set(ONCECACHE_E_LIMIT, "%s " FULL " (%s)", server, what);
    if (response_is_transient(response))
        return error_set(ONCECACHE_E_UNAVAILABLE,
                         "%s was overloaded or failing for all of fleet.timeout (%s)", server,
                         what);
    if (!response->code[0])
        return error_set(ONCECACHE_E_PROTOCOL,
                         "%s answers as no S3 would; check fleet.endpoint (%s)", server, what);
    xml_next(text, "Message", message, sizeof message);
    return error_set(ONCECACHE_E_PROTOCOL, "%s refuses: %s (%s)", server, message, what);
}

Status response_error(const char *server, const char *method, const Response *response) {
    char what[ERROR_CODE_SIZE + 48];

    snprintf(what, sizeof what, "HTTP %u%s%s, on %s", response->status,
             response->code[0] ? " " : "", response->code, method);
    for (size_t i = 0; i < COUNT_OF(known_errors); i++)
        if (response_has_code(response, known_errors[i].code))
            return error_set(known_errors[i].status, "%s %s (%s)", server, known_errors[i].advice,
                             what);
    return error_by_http_status(server, response, what);
}
