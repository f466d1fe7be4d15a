/* oncecache explain: why did it recompile? */
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "client/cli/explain/changes.h"
#include "client/cli/explain/ir_diff.h"
#include "client/cli/explain/reason.h"
#include "client/cli/format/format.h"
#include "client/cli/format/json.h"
#include "client/cli/format/uncached.h"
#include "client/cli/query.h"
#include "client/cli/selection.h"
#include "client/common/command.h"
#include "client/common/terminal.h"

enum {
    LIMIT,
    FULL,
    UNCACHED
};

#define MISSES_SHOWN 30
#define DIFF_LINES_SHOWN 16
#define DIFF_WIDTH_SHOWN 160

typedef struct Explanation {
    const MissInfo *item;
    Cause cause;
    Differences differences;
    Changes changes;
    IrDiff ir;
    IrDiff versions; /* of a hit that differed from a fresh compile */
} Explanation;

static void explanation_clear_cleanup(Explanation *explanation) {
    changes_clear_cleanup(&explanation->changes);
    free(explanation->ir.text);
    free(explanation->versions.text);
}

/* For free(). NULL if the texts show no change. */
static char *pair_describe(const FieldPair *pair) {
    if (!pair_is_visible(pair))
        return NULL;
    return change_describe(pair->before ? pair->before->text : "",
                           pair->after ? pair->after->text : "");
}

/* ---- JSON ---- */

static json_t *json_from_pair(const FieldPair *pair) {
    AUTO(free) char *change = pair_describe(pair);

    return json_pack("{ss ss? ss? ss?}", "field", pair->name, "before",
                     pair->before ? pair->before->text : NULL, "after",
                     pair->after ? pair->after->text : NULL, "change", change);
}

static json_t *json_from_explanation(const Explanation *explanation) {
    const MissInfo *item = explanation->item;
    const Pb__Missed *missed = item->missed;
    const IrDiff *ir = &explanation->ir;
    json_t *differences = json_array(), *changes = json_array();

    for (size_t i = 0; i < explanation->differences.count; i++)
        json_array_append_new(differences, json_from_pair(&explanation->differences.items[i]));
    for (size_t i = 0; i < explanation->changes.lines.count; i++)
        json_array_append_new(changes, json_string(((char **)explanation->changes.lines.items)[i]));
    /* clang-format off */
    return json_pack("{so ss so so so ss ss ss ss so so so so so sb so ss? so}",
                     "key", json_from_digest(missed->key->digest),
                     "name", missed->key->name,
                     "at_ms", json_from_count(missed->at_ms),
                     "count", json_from_count(missed->count),
                     "pid", json_from_count(missed->pid),
                     "job", missed->job,
                     "outcome", missed->outcome,
                     "cause", explanation->cause.word,
                     "text", explanation->cause.sentence,
                     "cause_ms", missed->absence && missed->absence->at_ms
                                 ? json_from_count(missed->absence->at_ms) : json_null(),
                     "compile_ns", item->current ? json_from_count(item->current->compile_ns) : json_null(),
                     "nearest", explanation->cause.compares
                                ? json_from_digest(item->nearest->key->digest) : json_null(),
                     "differences", differences,
                     "changes", changes,
                     "same_run", explanation->cause.compares && item->distance.same_run,
                     "ir", *ir->name ? json_pack("{ss ss?}", "name", ir->name, "diff", ir->text) : json_null(),
                     "fleet", *missed->fleet ? missed->fleet : NULL,
                     "versions", explanation->versions.both_kept
                                 ? json_pack("{so ss?}", "key", json_from_digest(missed->versions),
                                             "diff", explanation->versions.text) : json_null());
    /* clang-format on */
}

/* ---- For people ---- */

static void heading_print(const MissInfo *item) {
    const Pb__Missed *missed = item->missed;
    bool leased =
        strcmp(missed->outcome, "lease") == 0 || strcmp(missed->outcome, "published") == 0;

    styled_print(STYLE_BOLD, "%s%s", missed->key->name, *missed->key->name ? " " : "");
    printf("%s, %s ago: ", digest_readable(missed->key->digest).text,
           age_readable(missed->at_ms).text);
    if (strcmp(missed->outcome, "downloaded") == 0) {
        printf("downloaded; published by pid %u on %s\n", missed->pid,
               item->current ? item->current->host : "another host");
        return;
    }
    printf("%s by pid %u",
           leased                                     ? "compiled"
           : strcmp(missed->outcome, "imported") == 0 ? "imported"
           : miss_is_difference(missed)               ? "verified"
           : pass_explain(missed)                     ? "compiled on its own"
                                                      : "looked up",
           missed->pid);
    if (missed->count > 1)
        printf(", and %u more %s", missed->count - 1, missed->count == 2 ? "time" : "times");
    else if (leased && item->current && item->current->pid == missed->pid &&
             item->current->compile_ns > 0)
        printf(" in %s", ns_readable(item->current->compile_ns).text);
    putchar('\n');
}

/* Goes on from `column`. On a terminal, it breaks the line at spaces and indents the rest. */
static void wrapped_print(const char *text, size_t column) {
    struct winsize window = {0};
    bool wraps = ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 0;

    while (*text) {
        size_t size = 1 + strcspn(text + 1, " "), width = 0;
        for (size_t i = 0; i < size; i++)
            width += (text[i] & 0xc0) != 0x80;
        if (wraps && *text == ' ' && column + width > window.ws_col)
            column = (size_t)printf("\n     ") - 1;
        fwrite(text, 1, size, stdout);
        column += width;
        text += size;
    }
    putchar('\n');
}

static void changes_print(const Changes *changes) {
    for (size_t i = 0; i < changes->lines.count; i++) {
        const char *line = ((char **)changes->lines.items)[i], *colon = strstr(line, ": ");
        int label = (int)(colon ? (size_t)(colon - line) : 0);
        styled_print(STYLE_WARNING, "    %.*s", label, line);
        wrapped_print(line + label, strlen("    ") + (size_t)label);
    }
}

static void diff_line_print(const char *line, int length, bool full) {
    int shown = full ? length : MIN(length, DIFF_WIDTH_SHOWN);

    while (shown < length && (line[shown] & 0xc0) == 0x80)
        shown--;
    styled_print(line[0] == '+'   ? STYLE_GOOD
                 : line[0] == '-' ? STYLE_BAD
                                  : STYLE_FAINT,
                 "    %.*s%s", shown, line, shown < length ? "..." : "");
    putchar('\n');
}

static void diff_print(const IrDiff *ir, bool full) {
    for (const char *line = ir->text; line && *line; line += strcspn(line, "\n") + 1)
        diff_line_print(line, (int)strcspn(line, "\n"), full);
    if (ir->text && ir->lines_left_out > 0)
        printf("    and %zu more lines, which --full shows\n", ir->lines_left_out);
}

static void ir_print(const IrDiff *ir, bool full) {
    if (!ir->both_kept)
        return;
    if (!*ir->name)
        puts("  Their IRs are the same.");
    else if (!ir->text)
        printf("  %s differs; it is not text, or there is no diff(1) to show how.\n", ir->name);
    else
        printf("  %s differs:\n", ir->name);
    diff_print(ir, full);
}

static void versions_print(const Pb__Missed *missed, const IrDiff *versions, bool full) {
    if (!versions->both_kept) {
        puts("  The two versions are not in the cache.");
        return;
    }
    puts(versions->text ? "  From the cached version to the fresh one:"
                        : "  The versions are not text, or there is no diff(1) to compare them.");
    diff_print(versions, full);
    printf("  `oncecache dump %s DIR` writes both versions.\n",
           digest_readable(missed->versions).text);
}

static void explanation_print(const Explanation *explanation, bool full) {
    const char *pass = pass_explain(explanation->item->missed);

    heading_print(explanation->item);
    printf("  %s\n", explanation->cause.sentence);
    changes_print(&explanation->changes);
    ir_print(&explanation->ir, full);
    if (miss_is_difference(explanation->item->missed))
        versions_print(explanation->item->missed, &explanation->versions, full);
    if (fleet_explain(explanation->item->missed))
        printf("  %s\n", fleet_explain(explanation->item->missed));
    if (pass)
        printf("  %s\n", pass);
}

static Status explanation_compare(Explanation *explanation, bool full) {
    AUTO(summary_clear) Summary earlier = {0};
    const MissInfo *item = explanation->item;

    explanation->differences = keys_compare(item->nearest->key, item->missed->key);
    TRY(summary_parse(item->nearest->summary, &earlier));
    return changes_find((Compiled){item->nearest->key, &earlier},
                        (Compiled){item->missed->key, &item->summary}, full, &explanation->changes);
}

/* Adds to `list` for JSON, and else prints. */
static Status miss_info_explain(const Invocation *invocation, const MissInfo *item, json_t *list,
                                bool *lacks_ir) {
    AUTO(explanation_clear) Explanation explanation = {.item = item, .cause = cause_of(item)};
    bool full = option_value(invocation, FULL) || list;
    size_t lines_max = full ? SIZE_MAX : DIFF_LINES_SHOWN;

    if (explanation.cause.compares)
        TRY(explanation_compare(&explanation, option_value(invocation, FULL)));
    if (explanation.cause.compares && item->current)
        TRY(ir_diff_make(invocation->client, item->nearest, item->current, lines_max,
                         &explanation.ir));
    if (item->missed->versions.len == DIGEST_SIZE)
        TRY(versions_diff_make(invocation->client, item->missed->versions, lines_max,
                               &explanation.versions));
    *lacks_ir |= explanation.changes.program_is_vague && !explanation.ir.both_kept;
    if (list)
        return json_array_append_new(list, json_from_explanation(&explanation)) < 0
                   ? error_no_memory()
                   : ONCECACHE_OK;
    explanation_print(&explanation, full);
    return ONCECACHE_OK;
}

/* The costliest last, where it is seen. Adds to `list` for JSON, and else prints. */
static Status uncached_explain(const Invocation *invocation, uint64_t limit, json_t *list,
                               size_t *shown) {
    AUTO(frame_clear) Frame reply = {0};
    const char *topic = invocation->operands[0];
    size_t count = 0;

    TRY(query_counters(invocation->client, false, &reply));

    const Pb__Counters *counters = frame_reply(&reply)->counters;
    if (option_value(invocation, UNCACHED) && !counters_find(counters, COUNTER_UNCACHED_NS))
        return error_set(ONCECACHE_E_PROTOCOL, "the daemon is too old to know the names of such "
                                               "programs; `oncecache stats` counts them");

    Pb__UncachedProgram **chosen = counters->uncached_programs;
    for (size_t i = 0; i < counters->n_uncached_programs && count < limit; i++)
        if (!topic || name_matches(topic, chosen[i]->name)) {
            /* A swap, as the reply still frees all of them. */
            Pb__UncachedProgram *match = chosen[i];
            chosen[i] = chosen[count];
            chosen[count++] = match;
        }
    for (; count > 0; count--, ++*shown) {
        if (list && json_array_append_new(list, json_from_uncached_program(chosen[count - 1])) < 0)
            return error_no_memory();
        if (!list && *shown > 0)
            putchar('\n');
        if (!list)
            uncached_program_print(chosen[count - 1]);
    }
    return ONCECACHE_OK;
}

static Status misses_explain(const Invocation *invocation, uint64_t limit, json_t *list,
                             size_t *shown) {
    AUTO(miss_list_clear) MissList miss_list = {0};
    bool lacks_ir = false;

    TRY(miss_list_find(invocation->client, invocation->operands[0], limit, &miss_list));
    if (miss_list.earlier > 0 && !list)
        printf("%zu earlier misses are left out; --limit shows more.\n\n", miss_list.earlier);
    for (; *shown < miss_list.misses.count; ++*shown) {
        if (*shown > 0 && !list)
            putchar('\n');
        TRY(miss_info_explain(invocation, (MissInfo *)miss_list.misses.items + *shown, list,
                              &lacks_ir));
    }
    if (lacks_ir && !list)
        puts("\nTo see where a program changed, use `oncecache run --keep-ir` both times.");
    return ONCECACHE_OK;
}

static int explain(Invocation *invocation) {
    AUTO(json_decref) json_t *list = invocation->json ? json_array() : NULL;
    const char *topic = invocation->operands[0];
    bool only_uncached = option_value(invocation, UNCACHED);
    uint64_t limit = MISSES_SHOWN;
    size_t shown = 0;

    TRY(option_count(invocation, LIMIT, &limit));
    if (!only_uncached)
        TRY(misses_explain(invocation, limit, list, &shown));
    /* Scripts rely on each item of the list of misses having a key. */
    if (only_uncached || !list)
        TRY(uncached_explain(invocation, limit, list, &shown));
    if (list)
        TRY(json_print_whole(take(list)));
    else if (shown == 0 && !topic)
        puts(only_uncached ? "No program is known to be uncached." : "Nothing has missed.");
    if (shown > 0 || !topic)
        return EXIT_DONE;
    if (only_uncached)
        say("no uncached program has the name '%s'; a name may hold *", topic);
    else
        say("no recent miss and no entry has the name or key '%s'; a name may hold *", topic);
    return EXIT_MISS;
}

const Command explain_command = {
    .name = "explain",
    .operands = "[KEY|NAME]",
    .operand_count = OPERANDS_OPTIONAL,
    .summary = "Say why programs were compiled, and what changed",
    .details = "For each miss, the latest last: that the program is new; when and why its entry\n"
               "was deleted; or what changed since the nearest entry of its name, such as a\n"
               "constant, an operator, a shape, a setting or a version. If both have kept their\n"
               "IRs (`oncecache run --keep-ir`), it also shows how those differ.\n"
               "For a hit that `run --verify` rejected, it shows the difference that was found.\n"
               "Last come the programs that are not cached, each with the reason and what to do.",
    .example = "oncecache explain\noncecache explain jit_train_step --full\noncecache explain "
               "3f9a1c07b2e4 --json",
    .options =
        {
            [LIMIT] = {"limit", 'n', OPTION_VALUE, "COUNT", "how many misses (30)"},
            [FULL] = {"full", 0, OPTION_FLAG, NULL, "every change, and all of each diff"},
            [UNCACHED] = {"uncached", 0, OPTION_FLAG, NULL,
                          "only the programs that are not cached"},
        },
    .prints_data = true,
    .administers = true,
    .run = explain,
};
