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

/*
 * "jaxlib 0.9.0 → 0.10.2, with x", for free(); NULL if memory ran out. A text is a list of items,
 * between commas or semicolons if it has any, and else between spaces.
 */
char *change_describe(const char *before, const char *after);
