/* How alike two words are, for "did you mean". */
#pragma once

#include <stddef.h>

/* The edits that turn one into the other. Only the first 127 bytes of `right` count. */
size_t edit_distance(const char *left, const char *right);

/* The search for the word that a mistyped one was meant to be. */
typedef struct Suggestion {
    char typed[64];
    const char *best; /* NULL while none is near enough */
    size_t distance;
} Suggestion;

Suggestion suggestion_begin(const char *typed, size_t length);
void suggestion_consider(Suggestion *suggestion, const char *word);
