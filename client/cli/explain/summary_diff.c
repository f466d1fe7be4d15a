/*
 * The items of one kind that one program has more of than the other are split into those that went
 * and those that came, each in the program's order. They are paired where that is plausible, and
 * printed as "old → new". The rest print as "with" or "without".
 *
 * One edit changes many items: another batch size changes the divisor of a mean, and another layer
 * changes every count. So what most likely follows from another change is left out, unless `full`.
 */
#include "client/cli/explain/summary_diff.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define CHANGES_SHOWN 3
#define ITEMS_SHOWN 4
#define OPERATORS_SHOWN 6

typedef struct Deltas {
    Delta *items;
    size_t count;
} Deltas;

static void deltas_clear_cleanup(Deltas *deltas) {
    free(deltas->items);
}

static bool delta_came(const Delta *delta) {
    return delta->after > delta->before;
}

static unsigned long delta_times(const Delta *delta) {
    return delta_came(delta) ? delta->after - delta->before : delta->before - delta->after;
}

static bool delta_is_whole(const Delta *delta) {
    return delta->before == 0 || delta->after == 0;
}

static const char *delta_text(const Delta *delta) {
    return delta->of->item.text;
}

static int delta_compare(const void *left_item, const void *right_item) {
    const Delta *left = left_item, *right = right_item;

    if (delta_came(left) != delta_came(right))
        return delta_came(left) ? 1 : -1;
    return (left->of->position > right->of->position) - (left->of->position < right->of->position);
}

/* Those that went come first. */
static Status deltas_find(const SummaryDiff *diff, ItemKind kind, Deltas *deltas) {
    size_t most = summary_count(diff->before, kind) + summary_count(diff->after, kind);

    deltas->items = calloc(most + 1, sizeof *deltas->items);
    if (!deltas->items)
        return error_no_memory();
    deltas->count = summaries_compare(diff->before, diff->after, kind, deltas->items);
    qsort(deltas->items, deltas->count, sizeof *deltas->items, delta_compare);
    return ONCECACHE_OK;
}

/* A line of changes, which is cut after the first few. */
typedef struct Line {
    FILE *out;
    bool full;
    size_t count;
} Line;

/* Whether the caller should print one more change. */
static bool line_continue(Line *line) {
    if (++line->count > CHANGES_SHOWN && !line->full)
        return false;
    fputs(line->count > 1 ? "; " : "", line->out);
    return true;
}

static void line_end(const Line *line) {
    if (line->count > CHANGES_SHOWN && !line->full)
        fprintf(line->out, "; and %zu more, which --full shows", line->count - CHANGES_SHOWN);
}

/* ---- Pairs ---- */

/* An item may end in a word that starts with '#': a digest, which is compared and never shown. */
static int shown_size(const char *text) {
    const char *digest = *text == '#' ? text : strstr(text, " #");
    return (int)(digest ? (size_t)(digest - text) : strlen(text));
}

static bool has_digest(const char *text) {
    return text[shown_size(text)] != '\0';
}

/* The length of the common start, up to a space or '='. */
static size_t stem_size(const char *left, const char *right) {
    size_t stem = 0;

    for (size_t i = 0; left[i] && left[i] == right[i]; i++)
        if (left[i] == ' ' || left[i] == '=')
            stem = i + 1;
    return stem;
}

/* 0 if one did not plausibly become the other. */
static size_t deltas_likeness(const Delta *went, const Delta *came, bool are_alone) {
    const char *old = delta_text(went), *fresh = delta_text(came);
    size_t stem = stem_size(old, fresh);

    if (went->of->kind == ITEM_ATTRIBUTE || has_digest(old) || has_digest(fresh))
        return stem;
    if (delta_times(went) != delta_times(came) && !are_alone)
        return 0;

    /* A shape keeps either its sizes or its element type. */
    const char *old_sizes = strchr(old, '['), *fresh_sizes = strchr(fresh, '[');
    if (!old_sizes || !fresh_sizes)
        return !old_sizes && !fresh_sizes;
    if (strcmp(old_sizes, fresh_sizes) == 0)
        return 3;
    return strncmp(old, fresh, (size_t)(old_sizes - old) + 1) == 0 ? 2 : 1;
}

static void pair_print(FILE *out, const char *noun, const char *old, const char *fresh) {
    size_t stem = stem_size(old, fresh);

    if (has_digest(old) || has_digest(fresh)) {
        int size = MIN(shown_size(old), shown_size(fresh));
        fprintf(out, "%s%s%.*s changed", noun, size > 0 ? " " : "", size, old);
        return;
    }
    /* A shape is repeated, as in "f32[8] requiring grad → f32[8] with strides [2]". */
    fprintf(out, "%s %s → %s", noun, old, fresh + (old[strcspn(old, " [")] == '[' ? 0 : stem));
}

/* Lists the items that only one of the programs has, and that were not paired. */
static size_t wholes_print(FILE *out, const Deltas *deltas, bool came, const char *lead,
                           size_t most) {
    size_t count = 0;

    for (const Delta *delta = deltas->items; delta < deltas->items + deltas->count; delta++) {
        if (!delta->of || (came ? delta->before : delta->after) > 0)
            continue;
        if (++count <= most)
            fprintf(out, "%s%.*s", count > 1 ? ", " : lead, shown_size(delta_text(delta)),
                    delta_text(delta));
    }
    if (most > 0 && count > most)
        fprintf(out, " and %zu more", count - most);
    return count;
}

static void singles_print(const Deltas *deltas, const char *noun, bool with_counts, Line *line) {
    for (int came = 0; came <= 1; came++) {
        if (wholes_print(line->out, deltas, came, "", 0) == 0 || !line_continue(line))
            continue;
        fprintf(line->out, "%s %s", came ? "with" : "without", noun);
        wholes_print(line->out, deltas, came, " ", line->full ? SIZE_MAX : ITEMS_SHOWN);
    }
    for (const Delta *delta = deltas->items; delta < deltas->items + deltas->count; delta++)
        if (with_counts && delta->of && !delta_is_whole(delta) && line_continue(line))
            fprintf(line->out, "%s %.*s is there %lu → %lu times", noun,
                    shown_size(delta_text(delta)), delta_text(delta), delta->before, delta->after);
}

/* `with_counts` also prints the unpaired items that both programs have, in different numbers. */
static void deltas_print(Deltas *deltas, const char *noun, bool with_counts, Line *line) {
    Delta *end = deltas->items + deltas->count;

    for (Delta *went = deltas->items; went < end && !delta_came(went); went++) {
        Delta *best = NULL;
        size_t most = 0;
        for (Delta *came = went + 1; came < end; came++) {
            bool is_open = came->of && delta_came(came);
            size_t alike = is_open ? deltas_likeness(went, came, deltas->count == 2) : 0;
            if (alike > most) {
                most = alike;
                best = came;
            }
        }
        if (!best)
            continue;
        if (line_continue(line))
            pair_print(line->out, noun, delta_text(went), delta_text(best));
        went->of = best->of = NULL;
    }
    singles_print(deltas, noun, with_counts, line);
}

static Status kind_print(const SummaryDiff *diff, ItemKind kind, const char *noun, Line *line) {
    AUTO(deltas_clear) Deltas deltas = {0};

    TRY(deltas_find(diff, kind, &deltas));
    deltas_print(&deltas, noun, true, line);
    return ONCECACHE_OK;
}

/* ---- Operators and constants ---- */

static unsigned long operator_total(const Summary *summary) {
    unsigned long total = 0;

    for (size_t i = 0; i < summary_count(summary, ITEM_OPERATOR); i++)
        total += summary_first(summary, ITEM_OPERATOR)[i].item.times;
    return total;
}

static void operators_list(FILE *out, const Deltas *deltas, bool came, const char *lead) {
    for (const Delta *delta = deltas->items; delta < deltas->items + deltas->count; delta++) {
        if (delta_came(delta) != came)
            continue;
        fprintf(out, "%s%.*s", lead, shown_size(delta_text(delta)), delta_text(delta));
        lead = ", ";
    }
}

/* One function is often several operators, so all that went are set against all that came. */
static void operators_print(const SummaryDiff *diff, const Deltas *deltas, Line *line) {
    if (deltas->count == 0 || !line_continue(line))
        return;

    bool is_short = diff->full || deltas->count <= OPERATORS_SHOWN;
    if (is_short && !delta_came(&deltas->items[0]) &&
        delta_came(&deltas->items[deltas->count - 1])) {
        operators_list(line->out, deltas, false, "operator ");
        operators_list(line->out, deltas, true, " → ");
        return;
    }
    fprintf(line->out, "%lu → %lu operators", operator_total(diff->before),
            operator_total(diff->after));
    if (is_short) {
        operators_list(line->out, deltas, false, ", fewer of ");
        operators_list(line->out, deltas, true, ", more of ");
    } else {
        wholes_print(line->out, deltas, false, ", without ", ITEMS_SHOWN);
        wholes_print(line->out, deltas, true, ", with ", ITEMS_SHOWN);
    }
}

static bool constant_is_whole_number(const Delta *delta) {
    return item_is_whole_number(delta->of);
}

/* Torch passes each dynamic size of a tensor as an argument too. */
static bool argument_is_size(const Delta *delta) {
    return strcmp(delta_text(delta), "SymInt") == 0;
}

static bool argument_is_tensor(const Delta *delta) {
    return strchr(delta_text(delta), '[') != NULL;
}

static bool operator_is_conversion(const Delta *delta) {
    return strcmp(delta_text(delta), "convert") == 0 ||
           strcmp(delta_text(delta), "convert_element_type") == 0;
}

static bool deltas_have(const Deltas *deltas, bool (*is_wanted)(const Delta *)) {
    for (size_t i = 0; i < deltas->count; i++)
        if (is_wanted(&deltas->items[i]))
            return true;
    return false;
}

typedef struct Dtypes {
    char text[128];
} Dtypes;

/* The floating-point types of the intermediate results, such as "bfloat16 and float32". */
static Dtypes dtypes_of(const Summary *summary) {
    Dtypes dtypes = {""};
    const char *last = "";

    for (size_t i = 0; i < summary_count(summary, ITEM_TENSOR); i++) {
        const char *type = summary_first(summary, ITEM_TENSOR)[i].item.text;
        size_t size = strcspn(type, "[ "), used = strlen(dtypes.text);
        if (type[*type == 'b'] == 'f' && strncmp(type, last, size + 1) != 0)
            snprintf(dtypes.text + used, sizeof dtypes.text - used, "%s%.*s",
                     used > 0 ? " and " : "", (int)size, type);
        last = type;
    }
    return dtypes;
}

/* Mixed precision adds conversions, which say less than the types do. False if it printed nothing.
 */
static bool dtypes_print(const SummaryDiff *diff, Line *line) {
    Dtypes old = dtypes_of(diff->before), fresh = dtypes_of(diff->after);

    if (!*old.text || !*fresh.text || strcmp(old.text, fresh.text) == 0 || !line_continue(line))
        return false;
    fprintf(line->out, "it computes in %s → %s", old.text, fresh.text);
    return true;
}

static void deltas_drop(Deltas *deltas, bool (*is_dropped)(const Delta *)) {
    size_t kept = 0;

    for (size_t i = 0; i < deltas->count; i++)
        if (!is_dropped(&deltas->items[i]))
            deltas->items[kept++] = deltas->items[i];
    deltas->count = kept;
}

static bool delta_is_recount(const Delta *delta) {
    return !delta_is_whole(delta);
}

Status summary_diff_print_program(const SummaryDiff *diff, FILE *out) {
    AUTO(deltas_clear) Deltas arguments = {0};
    AUTO(deltas_clear) Deltas operators = {0};
    AUTO(deltas_clear) Deltas constants = {0};
    Line line = {out, diff->full};

    TRY(deltas_find(diff, ITEM_ARGUMENT, &arguments));
    TRY(deltas_find(diff, ITEM_OPERATOR, &operators));
    TRY(deltas_find(diff, ITEM_CONSTANT, &constants));
    if (!diff->full && arguments.count > 0)
        deltas_drop(&constants, constant_is_whole_number);
    if (!diff->full && operators.count > 0)
        deltas_drop(&constants, delta_is_recount);
    if (!diff->full && deltas_have(&arguments, argument_is_tensor))
        deltas_drop(&arguments, argument_is_size);
    deltas_print(&arguments, "argument", diff->full || operators.count == 0, &line);
    if (deltas_have(&operators, operator_is_conversion) && dtypes_print(diff, &line) && !diff->full)
        deltas_drop(&operators, operator_is_conversion);
    operators_print(diff, &operators, &line);
    deltas_print(&constants, "constant", true, &line);
    if (diff->full || line.count == 0)
        TRY(kind_print(diff, ITEM_ARRAY, "constant array", &line));
    line_end(&line);
    return ONCECACHE_OK;
}

Status summary_diff_print_details(const SummaryDiff *diff, FILE *out) {
    Line line = {out, diff->full};

    TRY(kind_print(diff, ITEM_ATTRIBUTE, "attribute", &line));
    if (diff->full || line.count == 0)
        TRY(kind_print(diff, ITEM_RESULT, "result", &line));
    if (diff->full || line.count == 0)
        TRY(kind_print(diff, ITEM_TENSOR, "intermediate", &line));
    line_end(&line);
    return ONCECACHE_OK;
}

/* ---- Settings and options ---- */

/* From "NAME=VALUE (not USUAL)". The last part is optional, and "NAME #DIGEST" has no value. */
typedef struct Assignment {
    const char *value, *usual;
    int name_size, value_size, usual_size;
} Assignment;

static Assignment assignment_parse(const char *text) {
    static const char lead[] = " (not ", unset[] = "unset";
    Assignment parsed = {NULL, unset, (int)strcspn(text, "= "), 0, (int)strlen(unset)};
    const char *usual = strstr(text + parsed.name_size, lead);

    if (text[parsed.name_size] != '=')
        return parsed;
    parsed.value = text + parsed.name_size + 1;
    parsed.value_size = (int)(usual ? (size_t)(usual - parsed.value) : strlen(parsed.value));
    if (usual) {
        parsed.usual = usual + strlen(lead);
        parsed.usual_size = MAX((int)strlen(parsed.usual) - 1, 0);
    }
    return parsed;
}

/* `fresh` is what the item became, or NULL if the other program has the usual value. */
static void assignment_print(FILE *out, const Delta *delta, const char *fresh) {
    Assignment one = assignment_parse(delta_text(delta));
    Assignment other = {.value = one.usual, .value_size = one.usual_size};

    if (fresh)
        other = assignment_parse(fresh);
    fprintf(out, "%.*s", one.name_size, delta_text(delta));

    const Assignment *from = delta_came(delta) ? &other : &one,
                     *to = delta_came(delta) ? &one : &other;
    if (one.value && other.value)
        fprintf(out, " %.*s → %.*s", from->value_size, from->value, to->value_size, to->value);
}

static bool deltas_have_one_name(const Delta *left, const Delta *right) {
    size_t size = strcspn(delta_text(left), "= ");

    return size == strcspn(delta_text(right), "= ") &&
           memcmp(delta_text(left), delta_text(right), size) == 0;
}

Status summary_diff_print_values(const SummaryDiff *diff, ItemKind kind, FILE *out) {
    AUTO(deltas_clear) Deltas deltas = {0};
    Line line = {out, diff->full};

    TRY(deltas_find(diff, kind, &deltas));
    Delta *end = deltas.items + deltas.count;
    for (const Delta *delta = deltas.items; delta < end; delta++) {
        if (!delta->of)
            continue;
        const char *fresh = NULL;
        for (Delta *came = deltas.items; !fresh && !delta_came(delta) && came < end; came++)
            if (came->of && delta_came(came) && deltas_have_one_name(delta, came))
                fresh = take(came->of)->item.text;
        if (line_continue(&line))
            assignment_print(out, delta, fresh);
    }
    line_end(&line);
    return ONCECACHE_OK;
}
