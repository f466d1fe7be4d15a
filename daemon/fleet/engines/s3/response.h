/*
 * Parses a response from S3 as it arrives: a few headers, a body of bounded size, and the little
 * XML that we need. It also classifies errors, and words them as advice. Nothing in a response is
 * trusted.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <time.h>

#include "daemon/fleet/engines/engine.h"
#include "daemon/fleet/engines/s3/address.h"

/*
 * Copies the text of the next `element` that has no children, is clean and fits, and returns where
 * to continue. If there is none it returns NULL, and leaves `text` empty.
 */
const char *xml_next(const char *xml, const char *element, char *text, size_t capacity);

bool xml_has(const char *xml, const char *element);

#define ERROR_CODE_SIZE 64

typedef struct Body {
    char *data; /* NUL-terminated unless `size` is 0 */
    size_t size, capacity;
} Body;

/* A header that is missing or malformed is left at zero, or -1 for a time. */
typedef struct Response {
    unsigned status;
    Version etag;
    time_t date, modified;
    uint64_t length, range_start, range_total;
    char region[REGION_SIZE];
    size_t head_size;

    Body body;
    bool overflowed;
    char code[ERROR_CODE_SIZE]; /* S3's error code; set by response_finish() */
} Response;

/* Keeps the body's memory. */
void response_reset(Response *response);

/* Each returns false if the transfer should end. An error's body may be longer than `limit`. */
bool response_add_header(Response *response, const char *line, size_t size);
bool response_add_body(Response *response, const void *data, size_t size, size_t limit);

/*
 * Extracts S3's error code. Set `xml` if a successful body is XML and not an object's bytes: S3 can
 * report an error inside a 200.
 */
void response_finish(Response *response, bool xml);

bool response_is_success(const Response *response);
bool response_has_code(const Response *response, const char *code);
const char *response_text(const Response *response);

/* Whether the same request may work in a moment. */
bool response_is_transient(const Response *response);
/* Whether the same request may work with newer credentials. */
bool response_blames_credentials(const Response *response);

/* The error for a response that the caller cannot use. Always negative. */
Status response_error(const char *server, const char *method, const Response *response);
