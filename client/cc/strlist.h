/* Lists and sets of strings: command lines, paths, and the records that are stored. */
#pragma once

#include <string.h>

#include "client/cc/arena.h"

/* The strings are borrowed. Once there is one, `items` ends with NULL, as execvp() wants. */
typedef struct Words {
    const char **items;
    size_t count;
} Words;

void words_add(Arena *arena, Words *words, const char *word);
void words_add_all(Arena *arena, Words *words, Words more);

#define WORDS(...)                                                                                 \
    ((Words){(const char *[]){__VA_ARGS__, NULL},                                                  \
             sizeof((const char *[]){__VA_ARGS__}) / sizeof(const char *)})

const char *words_join(Arena *arena, Words words, const char *separator);

/* Splits at any of `separators`, and leaves out empty pieces. */
Words words_cut(Arena *arena, const char *text, const char *separators);

/* Among NAME=VALUE words, the last value of that name, or NULL. */
const char *variables_find(Words variables, const char *name);

/* The stored form: each word, with its NUL. Unpacking copies, and drops an unfinished word. */
Bytes words_pack(Arena *arena, Words words);
Words words_unpack(Arena *arena, Bytes packed);

/* Words in the order of their first coming, each once. */
typedef struct WordSet {
    Words words;
    size_t *slots; /* an index plus one, or zero */
    size_t capacity;
} WordSet;

#define NOT_IN_SET SIZE_MAX

/* Each gives the word's index. */
size_t word_set_find(const WordSet *set, const char *word);
size_t word_set_add(Arena *arena, WordSet *set, const char *word);

static inline bool word_is(const char *word, const char *other) {
    return strcmp(word, other) == 0;
}

static inline bool word_starts_with(const char *word, const char *prefix) {
    return strncmp(word, prefix, strlen(prefix)) == 0;
}

/* `patterns` are separated by spaces. One that ends in '*' stands for all that start like it. */
bool word_matches(const char *word, const char *patterns);
