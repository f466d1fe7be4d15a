#include "base/man/suggest.h"

#include <ctype.h>
#include <stdbool.h>
#include <string.h>

#include "base/macros.h"

size_t edit_distance(const char *left, const char *right) {
    size_t row[128], length = strnlen(right, COUNT_OF(row) - 1);

    for (size_t j = 0; j < COUNT_OF(row); j++)
        row[j] = j;
    for (; *left; left++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= length; j++) {
            size_t replaced = diagonal + (*left != right[j - 1]);
            diagonal = row[j];
            row[j] = MIN(replaced, MIN(row[j], row[j - 1]) + 1);
        }
    }
    return row[length];
}

Suggestion suggestion_begin(const char *typed, size_t length) {
    Suggestion suggestion = {.distance = SIZE_MAX};

    for (size_t i = 0; i < MIN(length, sizeof suggestion.typed - 1); i++)
        suggestion.typed[i] = (char)tolower((unsigned char)typed[i]);
    return suggestion;
}

static bool is_anagram(const char *left, const char *right) {
    return strlen(left) == strlen(right) && !left[strspn(left, right)] &&
           !right[strspn(right, left)];
}

void suggestion_consider(Suggestion *suggestion, const char *word) {
    size_t length = strlen(suggestion->typed), distance = edit_distance(suggestion->typed, word);

    /* Two letters that are swapped are one slip, and so is stopping early. */
    if ((distance == 2 && is_anagram(suggestion->typed, word)) ||
        (length >= 3 && strncmp(word, suggestion->typed, length) == 0))
        distance = MIN(distance, 1);
    if (distance <= 1 + length / 5 && distance < suggestion->distance) {
        suggestion->distance = distance;
        suggestion->best = word;
    }
}
