#include "daemon/fleet/engines/http/response.h"

#include <curl/curl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/fleet/engines/common/url.h"

#define HEAD_SIZE_MAX (64 * KIB)
#define ERROR_SIZE_MAX (64 * KIB)

/* ---- Collecting ---- */

void response_reset(Response *response) {
    *response = (Response){.head = {response->head.data, 0, response->head.capacity},
                           .body = {response->body.data, 0, response->body.capacity}};
}

void response_clear(Response *response) {
    free(response->head.data);
    free(response->body.data);
    *response = (Response){0};
}

/* If the memory must grow, it grows to `room` bytes and a terminator. */
static bool body_append(Body *body, const void *data, size_t size, size_t room) {
    if (body->size + size >= body->capacity) {
        char *larger = realloc(body->data, room + 1);
        if (!larger)
            return false;
        body->data = larger;
        body->capacity = room + 1;
    }
    memcpy(body->data + body->size, data, size);
    body->size += size;
    body->data[body->size] = '\0';
    return true;
}

uint64_t leading_number(const char *text) {
    uint64_t number;
    return text && decimal_parse(text, strspn(text, DECIMALS), &number) ? number : 0;
}

/* NULL if the line is another header. */
static const char *value_of(const char *line, const char *name) {
    size_t length = strlen(name);

    if (strncasecmp(line, name, length) != 0 || line[length] != ':')
        return NULL;
    return line + length + 1 + strspn(line + length + 1, " \t");
}

static void line_parse(Response *response, const char *line) {
    const char *length = value_of(line, "content-length"), *range = value_of(line, "content-range");

    if (length) {
        response->length = leading_number(length);
    } else if (range) {
        const char *slash = strchr(range, '/');
        response->range_start = leading_number(strpbrk(range, DECIMALS));
        response->range_total = slash ? leading_number(slash + 1) : 0;
    } else if (strncmp(line, "HTTP/", 5) == 0) {
        const char *space = strchr(line, ' ');
        unsigned status = space ? (unsigned)MIN(leading_number(space + 1), 999) : 0;
        size_t received = response->head_received;

        response_reset(response);
        response->status = status;
        response->head_received = received;
    }
}

bool response_add_header(Response *response, const char *line, size_t size) {
    Body *head = &response->head;
    size_t start = head->size;

    response->head_received += size;
    if (response->head_received > HEAD_SIZE_MAX)
        return false;
    /* Trailers are ignored, so that they cannot change the meaning of a body already used. */
    if (response->body.size > 0)
        return true;
    size = strnlen(line, size);
    while (size > 0 && strchr(" \t\r\n", line[size - 1]))
        size--;
    if (!body_append(head, line, size, 2 * (start + size) + KIB))
        return false;
    head->size++;
    line_parse(response, head->data + start);
    return true;
}

bool response_add_body(Response *response, const void *data, size_t size, size_t limit) {
    size_t needed = response->body.size + size;

    if (!response_is_success(response))
        limit = ERROR_SIZE_MAX;
    if (response->length > limit || needed > limit) {
        response->overflowed = true;
        return false;
    }
    return body_append(&response->body, data, size,
                       needed <= response->length ? response->length : MIN(2 * needed, limit));
}

/* ---- Reading ---- */

bool response_is_success(const Response *response) {
    return response->status / 100 == 2 && !response->code[0];
}

const char *response_text(const Response *response) {
    return response->body.size > 0 ? response->body.data : "";
}

const char *response_header(const Response *response, const char *name) {
    const Body *head = &response->head;

    for (size_t start = 0; start < head->size; start += strlen(head->data + start) + 1) {
        const char *value = value_of(head->data + start, name);
        if (value)
            return value;
    }
    return "";
}

bool response_token(const Response *response, const char *name, char *token, size_t capacity) {
    const char *value = response_header(response, name);
    size_t length = strspn(value, ALPHANUMERICS "\"-_.:/+=~");

    snprintf(token, capacity, "%s", !value[length] && length < capacity ? value : "");
    return token[0];
}

/* Both times are in whole seconds. One second less makes this a lower bound. */
uint64_t response_age_ms(const Response *response) {
    time_t date = curl_getdate(response_header(response, "date"), NULL);
    time_t modified = curl_getdate(response_header(response, "last-modified"), NULL);

    return modified > 0 && date > modified ? (uint64_t)(date - modified - 1) * 1000 : 0;
}

/* ---- Errors ---- */

Verdict response_verdict(const Response *response) {
    unsigned status = response->status;

    if (status == 408 || status == 429 || status == 500 || (status >= 502 && status <= 504))
        return VERDICT_TRANSIENT;
    return status == 401 || status == 403 ? VERDICT_CREDENTIALS : VERDICT_FINAL;
}

Status response_advise(const Response *response, const char *server, const char *method,
                       Status status, const char *format, ...) {
    char advice[ERROR_MESSAGE_SIZE / 2];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(advice, sizeof advice, format, arguments);
    va_end(arguments);
    return error_set(status, "%s %s (HTTP %u%s%s, on %s)", server, advice, response->status,
                     response->code[0] ? " " : "", response->code, method);
}

Status response_error(const Response *response, const char *server, const char *method,
                      const char *api) {
    if (response->status / 100 == 3)
        return response_advise(response, server, method, ONCECACHE_E_INVALID,
                               "redirects, which is not followed; check fleet.endpoint");
    if (response->status == 413)
        return response_advise(
            response, server, method, ONCECACHE_E_LIMIT,
            "refuses a request of this size; allow bodies of 8 MiB on the server and on any proxy");
    if (response->status == 507)
        return response_advise(response, server, method, ONCECACHE_E_LIMIT, ADVICE_FULL);
    if (response->verdict == VERDICT_CREDENTIALS)
        return response_advise(response, server, method, ONCECACHE_E_DENIED,
                               "refuses the credentials; check them, and fleet.endpoint");
    if (response->verdict == VERDICT_TRANSIENT)
        return response_advise(response, server, method, ONCECACHE_E_UNAVAILABLE,
                               "was overloaded or failing for all of fleet.timeout");
    if (!response->code[0])
        return response_advise(response, server, method, ONCECACHE_E_PROTOCOL,
                               "does not answer like %s; check fleet.endpoint", api);
    return response_advise(response, server, method, ONCECACHE_E_PROTOCOL, "refuses: %s",
                           response->message);
}
