/*
 * Walks the fields of a serialized protobuf message. XLA's messages have hundreds of fields, of
 * which only a few matter here, and all the others must be hashed as they are.
 */
#pragma once

#include <stdint.h>

#include "client/cc/util/bytes.h"

typedef struct WireField {
    uint64_t number;
    /* With the tag and the length. */
    Bytes whole;
    /* Empty unless the field is a string or a message. */
    Bytes content;
} WireField;

/* Takes the first field off `message`. False at the end, or at damage, where bytes are left. */
bool wire_next(Bytes *message, WireField *field);

/* The content of the first field with that number, or nothing. */
Bytes wire_find(Bytes message, uint64_t number);

bool bytes_are(Bytes bytes, const char *text);
bool bytes_end_with(Bytes bytes, const char *text);

/* Takes the first line off `text`, with its newline. Empty at the end. */
Bytes line_take(Bytes *text);

/* `words` ends with NULL. */
bool bytes_are_among(Bytes bytes, const char *const *words);
