/*
 * Text from outside. Names are refused unless they are safe in a path, a terminal and JSON; text
 * that is only displayed has its unsafe bytes replaced instead.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

/* Valid UTF-8 without control characters. */
bool text_is_clean(const char *text);

/* Truncates between characters. White space becomes ' ', and other unclean bytes '?'. Works in
 * place. */
void text_copy_clean(char *out, size_t capacity, const char *text);

/* The longest name of a key's field, a dump label, a job, a token or a reason. */
#define WORD_MAX 96

/* Whether it is 1 to WORD_MAX letters, digits, '_', '-' and '.'. */
bool text_is_word(const char *text);
/* The same, with an error that calls the text "the `what`". */
Status text_require_word(const char *what, const char *text);

static inline bool text_is_set(const char *text) {
    return text && *text;
}

/* `out` holds 2 * size + 1 bytes, and is returned. */
char *hex_encode(char *out, const uint8_t *bytes, size_t size);

/* Reads digits of either case into zero-padded `out`. Returns how many, or -1 on anything else. */
int hex_decode(uint8_t *out, size_t size, const char *hex);
