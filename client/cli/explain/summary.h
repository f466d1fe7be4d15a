/* An entry's summary of its program, parsed so that two can be compared quickly. */
#pragma once

#include "base/error.h"
#include "client/cli/explain/key_diff.h"

/* An item's first word. docs/diagnosing.md says what each means. */
typedef enum ItemKind {
    ITEM_ARGUMENT,
    ITEM_OPERATOR,
    ITEM_CONSTANT,
    ITEM_ARRAY,
    ITEM_RESULT,
    ITEM_ATTRIBUTE,
    ITEM_TENSOR,
    ITEM_WIRING,
    ITEM_SETTING,
    ITEM_OPTION,
    ITEM_SOURCE,
    ITEM_STARTED,
    ITEM_KIND_COUNT
} ItemKind;

typedef struct SummaryItem {
    ListItem item;   /* without the kind */
    size_t position; /* in the summary */
    ItemKind kind;
} SummaryItem;

typedef struct Summary {
    char *text;         /* NULL if the entry has no summary */
    SummaryItem *items; /* sorted by kind, and then by text */
    size_t starts[ITEM_KIND_COUNT + 1];
} Summary;

/* Items of other kinds are left out, so that a later version may add some. */
Status summary_parse(const char *text, Summary *summary);
void summary_clear_cleanup(Summary *summary);

static inline size_t summary_count(const Summary *summary, ItemKind kind) {
    return summary->starts[kind + 1] - summary->starts[kind];
}

/* NULL if it has none of that kind. */
static inline const SummaryItem *summary_first(const Summary *summary, ItemKind kind) {
    return summary_count(summary, kind) > 0 ? &summary->items[summary->starts[kind]] : NULL;
}

/* A size, or a count of elements, as `64` or `2048.0`. It may follow from an argument's shape. */
bool item_is_whole_number(const SummaryItem *item);

/* Whether they differ in a constant that is not a whole number. */
bool summaries_differ_in_fractions(const Summary *before, const Summary *after);

/* An item that two summaries have in different numbers. */
typedef struct Delta {
    const SummaryItem *of;
    unsigned long before, after;
} Delta;

/* Returns how many there are. `deltas` is NULL, or has room for both summaries' items of `kind`. */
size_t summaries_compare(const Summary *before, const Summary *after, ItemKind kind, Delta *deltas);
