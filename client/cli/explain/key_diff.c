/*
 * Describes how a field's text changed. Each text is split into items. Equal items cancel out. The
 * rest are paired by a common start, such as "jaxlib ", and then by position if both sides have as
 * many left. A pair prints as "old → new", and an unpaired item as "with" or "without".
 */
#include "client/cli/explain/key_diff.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "proto/message.h"

#define ITEMS_MAX (DESCRIPTION_MAX / 2 + 1)
/* Up to so many words are one phrase, such as a name and its version. */
#define PHRASE_WORDS_MAX 3
#define DIGEST_DIGITS_MIN 32
#define DIGEST_DIGITS_SHOWN 12
#define SHORT_DIGEST_DIGITS_MIN 16
/* A text that was cut may end within a digest. */
#define CUT_DIGEST_DIGITS_MIN 8

Differences keys_compare(const Pb__Key *before, const Pb__Key *after) {
    Differences differences = {.count = 0};
    size_t i = 0, j = 0;

    /* Fields come sorted by name. */
    while ((i < before->n_fields || j < after->n_fields) &&
           differences.count < COUNT_OF(differences.items)) {
        int order = i == before->n_fields ? 1
                    : j == after->n_fields
                        ? -1
                        : strcmp(before->fields[i]->name, after->fields[j]->name);
        FieldPair pair = {.name = order <= 0 ? before->fields[i]->name : after->fields[j]->name};
        if (order <= 0)
            pair.before = before->fields[i++];
        if (order >= 0)
            pair.after = after->fields[j++];
        if (order != 0 || !bytes_equal(pair.before->sha256, pair.after->sha256))
            differences.items[differences.count++] = pair;
    }
    return differences;
}

bool pair_is_visible(const FieldPair *pair) {
    return strcmp(pair->before ? pair->before->text : "", pair->after ? pair->after->text : "") !=
           0;
}

typedef struct Item {
    const char *text;
    size_t size;
    unsigned long times; /* that are left over */
    bool settled;
    const struct Item *became;
} Item;

typedef struct Items {
    Item items[ITEMS_MAX];
    size_t count;
} Items;

static size_t word_count(const char *text) {
    size_t count = 1;

    for (; *text; text++)
        count += *text == ' ';
    return count;
}

static const char *list_break(const char *text) {
    const char *comma = strstr(text, ", "), *semicolon = strstr(text, "; ");
    return !comma || (semicolon && semicolon < comma) ? semicolon : comma;
}

ListItem list_item_parse(const char *text, size_t size) {
    static const char ending[] = " times)";
    size_t digits = size - MIN(size, strlen(ending));

    if (digits > 0 && memcmp(text + digits, ending, strlen(ending)) == 0)
        while (digits > 0 && isdigit((unsigned char)text[digits - 1]))
            digits--;
    if (digits > 2 && digits + strlen(ending) < size && memcmp(text + digits - 2, " (", 2) == 0)
        return (ListItem){text, digits - 2, strtoul(text + digits, NULL, 10)};
    return (ListItem){text, size, 1};
}

static void items_split(Items *items, const char *text, bool by_words) {
    while (*text && items->count < ITEMS_MAX) {
        const char *end = by_words ? strchr(text, ' ') : list_break(text);
        size_t size = end ? (size_t)(end - text) : strlen(text);
        ListItem item = list_item_parse(text, size);
        if (size > 0)
            items->items[items->count++] = (Item){item.text, item.size, item.times};
        text += size + (end ? 2 - by_words : 0);
    }
}

/* The length of the two items' common start, up to a space or '='. */
static size_t items_stem(const Item *left, const Item *right) {
    size_t stem = 0;

    for (size_t i = 0; i < MIN(left->size, right->size) && left->text[i] == right->text[i]; i++)
        if (left->text[i] == ' ' || left->text[i] == '=')
            stem = i + 1;
    return stem;
}

static size_t items_identity(const Item *left, const Item *right) {
    return left->size == right->size && memcmp(left->text, right->text, left->size) == 0;
}

static size_t items_any(const Item *left, const Item *right) {
    (void)left, (void)right;
    return 1;
}

/* Pairs each open item of `before` with the open one of `after` that is most alike, if any is. */
static void items_pair(Items *before, Items *after,
                       size_t (*likeness)(const Item *, const Item *)) {
    for (Item *old = before->items; old < before->items + before->count; old++) {
        Item *best = NULL;
        size_t most = 0;
        for (Item *fresh = after->items; !old->settled && fresh < after->items + after->count;
             fresh++) {
            size_t alike = fresh->settled ? 0 : likeness(old, fresh);
            if (alike > most) {
                most = alike;
                best = fresh;
            }
        }
        if (!best)
            continue;
        unsigned long common = likeness == items_identity ? MIN(old->times, best->times) : 0;
        old->times -= common;
        best->times -= common;
        old->became = likeness == items_identity ? NULL : best;
        old->settled = old->became || old->times == 0;
        best->settled = old->became || best->times == 0;
    }
}

static size_t items_open(const Items *items) {
    size_t count = 0;

    for (size_t i = 0; i < items->count; i++)
        count += !items->items[i].settled;
    return count;
}

static size_t hex_digit_count(const Item *item, size_t from) {
    size_t digits = 0;

    while (from + digits < item->size && isxdigit((unsigned char)item->text[from + digits]))
        digits++;
    return digits;
}

/* With digests cut short. */
static void item_print(FILE *out, const char *lead, const Item *item, size_t from) {
    fputs(lead, out);
    while (from < item->size) {
        size_t digits = hex_digit_count(item, from);
        fwrite(item->text + from, 1,
               digits >= DIGEST_DIGITS_MIN ? DIGEST_DIGITS_SHOWN : MAX(digits, 1), out);
        from += MAX(digits, 1);
    }
    if (item->times > 1)
        fprintf(out, " (%lu times)", item->times);
}

static void changes_print(FILE *out, const Items *before, const Items *after) {
    for (const Item *old = before->items; old < before->items + before->count; old++) {
        if (old->settled && !old->became)
            continue;
        fputs(ftell(out) > 0 ? ", " : "", out);
        item_print(out, old->became ? "" : "without ", old, 0);
        if (old->became)
            item_print(out, " → ", old->became, items_stem(old, old->became));
    }
    for (const Item *fresh = after->items; fresh < after->items + after->count; fresh++)
        if (!fresh->settled)
            item_print(out, ftell(out) > 0 ? ", with " : "with ", fresh, 0);
}

/* Fewer digits may be a number, unless one is a letter. */
static bool digits_are_digest(const char *text, size_t digits) {
    size_t least = text[digits] ? SHORT_DIGEST_DIGITS_MIN : CUT_DIGEST_DIGITS_MIN;

    return digits >= DIGEST_DIGITS_MIN || (digits >= least && strspn(text, "0123456789") < digits);
}

/* Rewrites each item that is still open into `room`, which is as large as their list. */
static void items_drop_digests(Items *items, char *room) {
    for (Item *item = items->items; item < items->items + items->count; item++) {
        size_t size = 0;
        for (size_t from = 0; !item->settled && from < item->size;) {
            size_t digits = hex_digit_count(item, from), step = MAX(digits, 1);
            if (!digits_are_digest(item->text + from, digits)) {
                memcpy(room + size, item->text + from, step);
                size += step;
            } else {
                while (size > 0 && strchr(" =:", room[size - 1]))
                    size--;
            }
            from += step;
        }
        if (!item->settled)
            *item = (Item){room, size, item->times, .settled = size == 0};
        room += size;
    }
}

static bool item_ends_with(const Item *item, const char *word) {
    size_t size = strlen(word);
    return item->size >= size && memcmp(item->text + item->size - size, word, size) == 0;
}

/* Names the items that differ only in a digest, and leaves open those whose words changed. */
static void digests_print(FILE *out, Items *before, Items *after) {
    bool was_open[ITEMS_MAX] = {0};

    for (size_t i = 0; i < after->count; i++)
        was_open[i] = !after->items[i].settled;
    items_pair(before, after, items_identity);

    bool words_changed = items_open(before) + items_open(after) > 0;
    size_t count = 0;
    for (size_t i = 0; i < after->count; i++) {
        const Item *item = &after->items[i];
        /* Another version is always another build. */
        bool follows = item_ends_with(item, "build") || item_ends_with(item, "commit");
        if (was_open[i] && item->settled && !(words_changed && follows))
            item_print(out, count++ > 0 ? ", " : "", item, 0);
    }
    if (count > 0)
        fputs(" changed", out);
}

static bool texts_are_lists_of_words(const char *before, const char *after) {
    return !list_break(before) && !list_break(after) &&
           MAX(word_count(before), word_count(after)) > PHRASE_WORDS_MAX;
}

static char *texts_compare(const char *before_text, const char *after_text, bool by_words,
                           bool with_digests) {
    AUTO(free) Items *before = calloc(1, sizeof *before);
    AUTO(free) Items *after = calloc(1, sizeof *after);
    AUTO(free) char *room = malloc(strlen(before_text) + strlen(after_text) + 1);
    char *text = NULL;
    size_t size;

    FILE *out = before && after && room ? open_memstream(&text, &size) : NULL;
    if (!out)
        return NULL;
    items_split(before, before_text, by_words);
    items_split(after, after_text, by_words);
    items_pair(before, after, items_identity);
    if (items_open(before) + items_open(after) == 0)
        fputs("the same in another order", out);
    if (!with_digests) {
        items_drop_digests(before, room);
        items_drop_digests(after, room + strlen(before_text));
        digests_print(out, before, after);
    }
    items_pair(before, after, items_stem);
    if (items_open(before) == items_open(after))
        items_pair(before, after, items_any);
    changes_print(out, before, after);
    fclose(out);
    return text;
}

char *change_describe(const char *before, const char *after) {
    return texts_compare(before, after, texts_are_lists_of_words(before, after), true);
}

char *change_describe_by_words(const char *before, const char *after) {
    return texts_compare(before, after, true, true);
}

char *change_describe_plainly(const char *before, const char *after) {
    return texts_compare(before, after, texts_are_lists_of_words(before, after), false);
}
