/* Lists and sets of strings in an arena: command lines, paths and stored records. */
#pragma once

#include <string.h>

#include "client/cc/util/bytes.h"

/* Does not copy its strings. Unless it is empty, `items` ends with NULL, as execvp() requires. */
typedef struct StrList {
    const char **items;
    size_t count;
} StrList;

void strlist_add(Arena *arena, StrList *list, const char *string);
void strlist_add_all(Arena *arena, StrList *list, StrList other);

/* From an array that ends with NULL, such as argv. */
StrList strlist_from_vector(Arena *arena, char *const *vector);

#define STRLIST(...)                                                                               \
    ((StrList){(const char *[]){__VA_ARGS__, NULL},                                                \
               sizeof((const char *[]){__VA_ARGS__}) / sizeof(const char *)})

const char *strlist_join(Arena *arena, StrList list, const char *separator);

/* Splits at any of `separators`, and leaves out empty pieces. */
StrList strlist_split(Arena *arena, const char *text, const char *separators);

/* The last value of `name` in a list of NAME=VALUE strings, or NULL. */
const char *variables_find(StrList variables, const char *name);

/* Stored as each string followed by a NUL. Unpacking copies, and drops an unterminated tail. */
Bytes strlist_pack(Arena *arena, StrList list);
StrList strlist_unpack(Arena *arena, Bytes packed);

/* A set that keeps insertion order, and copies its strings. */
typedef struct StrSet {
    StrList list;
    size_t *slots; /* a hash table of indexes into `list`, plus one; zero is a free slot */
    size_t capacity;
} StrSet;

#define NOT_IN_SET SIZE_MAX

/* Both return the string's index in `list`. */
size_t strset_find(const StrSet *set, const char *string);
size_t strset_add(Arena *arena, StrSet *set, const char *string);

static inline bool str_equal(const char *string, const char *other) {
    return strcmp(string, other) == 0;
}

static inline bool str_starts_with(const char *string, const char *prefix) {
    return strncmp(string, prefix, strlen(prefix)) == 0;
}

/* `patterns` are separated by spaces. One that ends in '*' matches as a prefix. */
bool str_matches(const char *string, const char *patterns);
