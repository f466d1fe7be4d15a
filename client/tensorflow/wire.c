#include "client/tensorflow/wire.h"

#include <string.h>

enum {
    WIRE_VARINT = 0,
    WIRE_FIXED64 = 1,
    WIRE_DELIMITED = 2,
    WIRE_FIXED32 = 5
};

static bool varint_take(Bytes *rest, uint64_t *value) {
    *value = 0;
    for (unsigned shift = 0; rest->size > 0 && shift < 64; shift += 7) {
        uint8_t byte = (uint8_t)*rest->data++;
        rest->size--;
        *value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return true;
    }
    return false;
}

/* Leaves `rest` at the bytes that follow any varint, and gives how many belong to the field. */
static bool size_take(Bytes *rest, unsigned type, uint64_t *size) {
    uint64_t value;

    *size = type == WIRE_FIXED64 ? 8 : type == WIRE_FIXED32 ? 4 : 0;
    if (type == WIRE_VARINT || type == WIRE_DELIMITED)
        return varint_take(rest, type == WIRE_VARINT ? &value : size);
    return *size > 0;
}

bool wire_next(Bytes *message, WireField *field) {
    Bytes rest = *message;
    uint64_t tag, size;

    if (!varint_take(&rest, &tag) || !size_take(&rest, tag & 7, &size) || size > rest.size)
        return false;
    *field = (WireField){
        .number = tag >> 3,
        .whole = {message->data, message->size - rest.size + size},
        .content = {rest.data, (tag & 7) == WIRE_DELIMITED ? size : 0},
    };
    *message = (Bytes){rest.data + size, rest.size - size};
    return true;
}

Bytes wire_find(Bytes message, uint64_t number) {
    for (WireField field; wire_next(&message, &field);)
        if (field.number == number)
            return field.content;
    return (Bytes){"", 0};
}

bool bytes_are(Bytes bytes, const char *text) {
    return bytes.size == strlen(text) && bytes_start_with(bytes, text);
}

bool bytes_end_with(Bytes bytes, const char *text) {
    size_t size = strlen(text);

    return bytes.size >= size && memcmp(bytes.data + bytes.size - size, text, size) == 0;
}

Bytes line_take(Bytes *text) {
    const char *end = memchr(text->data, '\n', text->size);
    Bytes line = {text->data, end ? (size_t)(end + 1 - text->data) : text->size};

    *text = (Bytes){text->data + line.size, text->size - line.size};
    return line;
}

bool bytes_are_among(Bytes bytes, const char *const *words) {
    while (*words && !bytes_are(bytes, *words))
        words++;
    return *words != NULL;
}
