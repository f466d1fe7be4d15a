#include "client/cli/explain/summary.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"

static const char *const kind_words[ITEM_KIND_COUNT] = {
    [ITEM_ARGUMENT] = "argument ", [ITEM_OPERATOR] = "operator ", [ITEM_CONSTANT] = "constant ",
    [ITEM_ARRAY] = "array ",       [ITEM_RESULT] = "result ",     [ITEM_ATTRIBUTE] = "attribute ",
    [ITEM_TENSOR] = "tensor ",     [ITEM_WIRING] = "wiring ",     [ITEM_SETTING] = "setting ",
    [ITEM_OPTION] = "option ",     [ITEM_SOURCE] = "source ",     [ITEM_STARTED] = "started ",
};

static int item_compare(const void *left_item, const void *right_item) {
    const SummaryItem *left = left_item, *right = right_item;

    if (left->kind != right->kind)
        return left->kind < right->kind ? -1 : 1;
    return strcmp(left->item.text, right->item.text);
}

/* Terminates the item's text in place. */
static bool item_parse(char *text, size_t size, SummaryItem *out) {
    for (ItemKind kind = 0; kind < ITEM_KIND_COUNT; kind++) {
        size_t word = strlen(kind_words[kind]);
        if (size <= word || memcmp(text, kind_words[kind], word) != 0)
            continue;
        out->kind = kind;
        out->item = list_item_parse(text + word, size - word);
        text[word + out->item.size] = '\0';
        return out->item.times > 0;
    }
    return false;
}

Status summary_parse(const char *text, Summary *summary) {
    size_t size = strnlen(text, SUMMARY_MAX), most = 1, count = 0;

    *summary = (Summary){0};
    if (size == 0)
        return ONCECACHE_OK;
    for (size_t i = 0; i < size; i++)
        most += text[i] == ',';
    summary->text = malloc(size + 1);
    summary->items = malloc(most * sizeof *summary->items);
    if (!summary->text || !summary->items)
        return error_no_memory();
    text_copy_clean(summary->text, size + 1, text);
    for (char *at = summary->text, *next; at; at = next ? next + 2 : NULL) {
        next = strstr(at, ", ");
        summary->items[count].position = count;
        count += item_parse(at, next ? (size_t)(next - at) : strlen(at), &summary->items[count]);
    }
    qsort(summary->items, count, sizeof *summary->items, item_compare);
    for (size_t i = 0; i < count; i++)
        summary->starts[summary->items[i].kind + 1]++;
    for (ItemKind kind = 0; kind < ITEM_KIND_COUNT; kind++)
        summary->starts[kind + 1] += summary->starts[kind];
    return ONCECACHE_OK;
}

void summary_clear_cleanup(Summary *summary) {
    free(summary->text);
    free(summary->items);
}

size_t summaries_compare(const Summary *before, const Summary *after, ItemKind kind,
                         Delta *deltas) {
    size_t i = before->starts[kind], j = after->starts[kind], count = 0;
    size_t i_end = before->starts[kind + 1], j_end = after->starts[kind + 1];

    while (i < i_end || j < j_end) {
        int order = i == i_end   ? 1
                    : j == j_end ? -1
                                 : item_compare(&before->items[i], &after->items[j]);
        Delta delta = {.of = order <= 0 ? &before->items[i] : &after->items[j]};
        if (order <= 0)
            delta.before = before->items[i++].item.times;
        if (order >= 0)
            delta.after = after->items[j++].item.times;
        if (delta.before != delta.after && deltas)
            deltas[count] = delta;
        count += delta.before != delta.after;
    }
    return count;
}

bool item_is_whole_number(const SummaryItem *item) {
    const char *end = item->item.text + strspn(item->item.text, "-0123456789");
    return !*end || strcmp(end, ".0") == 0;
}

static const char *fraction_next(const Summary *summary, size_t *index) {
    while (*index < summary->starts[ITEM_CONSTANT + 1]) {
        const SummaryItem *item = &summary->items[(*index)++];
        if (!item_is_whole_number(item))
            return item->item.text;
    }
    return NULL;
}

bool summaries_differ_in_fractions(const Summary *before, const Summary *after) {
    size_t i = before->starts[ITEM_CONSTANT], j = after->starts[ITEM_CONSTANT];

    for (;;) {
        const char *old = fraction_next(before, &i), *fresh = fraction_next(after, &j);
        if (!old || !fresh || strcmp(old, fresh) != 0)
            return old || fresh;
    }
}
