#include "base/text.h"

#include <string.h>

#include "base/macros.h"

#define DIGITS "0123456789"

static bool is_control(uint32_t code) {
    return code < 0x20 || (code >= 0x7f && code < 0xa0);
}

/* The length of the clean character at `text`, or 0. */
static size_t clean_length(const char *text) {
    static const uint32_t shortest[] = {0, 0, 0x80, 0x800, 0x10000};
    const uint8_t *bytes = (const uint8_t *)text;

    if (bytes[0] < 0x80)
        return is_control(bytes[0]) ? 0 : 1;
    if (bytes[0] < 0xc0 || bytes[0] > 0xf4)
        return 0;

    size_t length = bytes[0] < 0xe0 ? 2 : bytes[0] < 0xf0 ? 3 : 4;
    uint32_t code = bytes[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (bytes[i] & 0x3fU);
    }
    bool surrogate = code >= 0xd800 && code < 0xe000;
    return code < shortest[length] || code > 0x10ffff || surrogate || is_control(code) ? 0 : length;
}

bool text_is_clean(const char *text) {
    for (size_t length; *text; text += length) {
        length = clean_length(text);
        if (length == 0)
            return false;
    }
    return true;
}

void text_copy_clean(char *out, size_t capacity, const char *text) {
    size_t used = 0;

    while (text[used]) {
        size_t length = clean_length(text + used);
        if (used + MAX(length, 1) >= capacity)
            break;
        if (length > 0)
            memmove(out + used, text + used, length);
        else
            out[used] = strchr("\t\n\r", text[used]) ? ' ' : '?';
        used += MAX(length, 1);
    }
    out[used] = '\0';
}

bool text_is_word(const char *text) {
    size_t length = strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_-." DIGITS);
    return length > 0 && length <= WORD_MAX && text[length] == '\0';
}

Status text_require_word(const char *what, const char *text) {
    if (!text_is_word(text))
        return error_set(ONCECACHE_E_INVALID, "the %s '%.100s' is not one word", what, text);
    return ONCECACHE_OK;
}

char *hex_encode(char *out, const uint8_t *bytes, size_t size) {
    static const char digits[] = DIGITS "abcdef";

    for (size_t i = 0; i < size; i++) {
        out[2 * i] = digits[bytes[i] >> 4];
        out[2 * i + 1] = digits[bytes[i] & 15];
    }
    out[2 * size] = '\0';
    return out;
}

int hex_decode(uint8_t *out, size_t size, const char *hex) {
    size_t length = strspn(hex, DIGITS "abcdefABCDEF");

    if (hex[length] != '\0' || length > 2 * size)
        return -1;
    memset(out, 0, size);
    for (size_t i = 0; i < length; i++) {
        unsigned digit = hex[i] <= '9' ? hex[i] - '0' : (hex[i] | 0x20) - 'a' + 10;
        out[i / 2] |= (uint8_t)(i % 2 ? digit : digit << 4);
    }
    return (int)length;
}
