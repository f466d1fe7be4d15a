#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <time.h>

#include "daemon/fleet/engines/engine.h"
#include "daemon/fleet/engines/s3/address.h"

/*
 * Finds the next `element` whose text is clean and fits, and returns where to go on. Returns NULL,
 * and leaves `text` empty, if there is none.
 */
const char *xml_next(const char *xml, const char *element, char *text, size_t capacity);

bool xml_has(const char *xml, const char *element);

#define ERROR_CODE_SIZE 64

typedef struct Body {
    char *data; /* with a terminator, once there is any */
    size_t size, capacity;
} Body;

/* A header that is missing, or makes no sense, is left at zero; such a time may be -1. */
typedef struct Response {
    unsigned status;
    Version etag;
    time_t date, modified;
    uint64_t length, range_start, range_total;
    char region[REGION_SIZE];
    size_t head_size;

    Body body;
    bool overflowed;
    char code[ERROR_CODE_SIZE]; /* of S3's error, once the body is whole */
} Response;

/* Keeps the body's memory. */
void response_reset(Response *response);

/* Each returns false if the transfer should end. An error's body may be longer than `limit`. */
bool response_add_header(Response *response, const char *line, size_t size);
bool response_add_body(Response *response, const void *data, size_t size, size_t limit);

/* `xml` says that a body that comes with success is S3's, not an object's, and may hold an error.
 */
void response_finish(Response *response, bool xml);

bool response_is_success(const Response *response);
bool response_has_code(const Response *response, const char *code);
const char *response_text(const Response *response);

/* The same request may work in a moment. */
bool response_is_transient(const Response *response);
/* The same request may work with newer credentials. */
bool response_blames_credentials(const Response *response);

/* Always an error. */
Status response_error(const char *server, const char *method, const Response *response);
