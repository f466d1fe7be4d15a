/* Lists and sets of strings: command lines, paths, and the records that are stored. */
#pragma once

#include <string.h>

#include "client/cc/arena.h"

/* The strings are borrowed. Once there is one, `items` ends with NULL, as execvp() wants. */
typedef struct StrList {
    const char **items;
    size_t count;
} StrList;

void strlist_add(Arena *arena, StrList *list, const char *string);
void strlist_add_all(Arena *arena, StrList *list, StrList other);

#define STRLIST(...)                                                                               \
    ((StrList){(const char *[]){__VA_ARGS__, NULL},                                                \
               sizeof((const char *[]){__VA_ARGS__}) / sizeof(const char *)})

const char *strlist_join(Arena *arena, StrList list, const char *separator);

/* Splits at any of `separators`, and leaves out empty pieces. */
StrList strlist_split(Arena *arena, const char *text, const char *separators);

/* Among NAME=VALUE words, the last value of that name, or NULL. */
const char *variables_find(StrList variables, const char *name);

/* The stored form: each word, with its NUL. Unpacking copies, and drops an unfinished word. */
Bytes strlist_pack(Arena *arena, StrList list);
StrList strlist_unpack(Arena *arena, Bytes packed);

/* Words in the order of their first coming, each once. */
typedef struct StrSet {
    StrList list;
    size_t *slots; /* an index plus one, or zero */
    size_t capacity;
} StrSet;

#define NOT_IN_SET SIZE_MAX

/* Each gives the word's index. */
size_t strset_find(const StrSet *set, const char *string);
size_t strset_add(Arena *arena, StrSet *set, const char *string);

static inline bool str_equal(const char *string, const char *other) {
    return strcmp(string, other) == 0;
}

static inline bool str_starts_with(const char *string, const char *prefix) {
    return strncmp(string, prefix, strlen(prefix)) == 0;
}

/* `patterns` are separated by spaces. One that ends in '*' stands for all that start like it. */
bool str_matches(const char *string, const char *patterns);
