/* How two keys differ, and how to say that in few words. */
#pragma once

#include "proto/bounds.h"
#include "proto/digest.h"

/* Either field is NULL if its key lacks it. */
typedef struct FieldPair {
    const char *name;
    const Pb__Field *before, *after;
} FieldPair;

typedef struct Differences {
    FieldPair items[2 * FIELDS_MAX];
    size_t count;
} Differences;

Differences keys_compare(const Pb__Key *before, const Pb__Key *after);

/* Whether their texts differ too, so that there is something to show. */
bool pair_is_visible(const FieldPair *pair);

/* A part of a list. "f32[8] (3 times)" is three of "f32[8]". */
typedef struct ListItem {
    const char *text; /* within the list, and so not terminated */
    size_t size;
    unsigned long times;
} ListItem;

ListItem list_item_parse(const char *text, size_t size);

/*
 * "jaxlib 0.9.0 → 0.10.2, with x", for free(); NULL if memory ran out. A text is a list of items,
 * between commas or semicolons if it has any, and else between spaces.
 */
char *change_describe(const char *before, const char *after);

/* The same for a list that is always between spaces, such as a compiler's flags. */
char *change_describe_by_words(const char *before, const char *after);

/*
 * The same without digests, which tell a person nothing: "jaxlib build changed". It is empty if
 * only a digest changed that has no words beside it.
 */
char *change_describe_plainly(const char *before, const char *after);
