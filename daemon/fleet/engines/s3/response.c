#include "daemon/fleet/engines/s3/response.h"

#include <curl/curl.h>
#include <string.h>

#include "daemon/fleet/engines/s3/xml.h"

#define HEAD_SIZE_MAX (64 * KIB)
#define ERROR_SIZE_MAX (64 * KIB)

void response_reset(Response *response) {
    *response = (Response){.body = {response->body.data, 0, response->body.capacity}};
}

static uint64_t number_at(const char *text) {
    uint64_t number;
    return text && decimal_parse(text, strspn(text, DECIMALS), &number) ? number : 0;
}

/* It goes back to the server, in a header or in XML, or into a message. */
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
    /* Trailers must not change what the body was taken to be. */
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
