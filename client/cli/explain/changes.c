/*
 * One change makes several fields of a key differ: a new JAX changes five, and any change at all
 * changes torch's own key. So a table says, for the fields that our adapters make, which other
 * change accounts for each, and what to say if its text shows nothing. The lines are, in order:
 *
 * 1. the settings that differ between the summaries;
 * 2. how the programs differ, according to the summaries;
 * 3. each field that nothing else accounts for;
 * 4. only if there is no line yet: the first field that any change would account for.
 */
#include "client/cli/explain/changes.h"

#include <stdio.h>

#include "client/cli/explain/summary_diff.h"
#include "proto/message.h"

#define PROGRAM "the program changed"
#define ANYTHING "*"
/* As the torch adapter's summaries name it. */
#define DYNAMIC_SETTING "torch.compile(dynamic)="

typedef struct FieldRule {
    const char *field;
    /*
     * Between spaces: fields, starts of fields that end in a dot, and "program" and "setting" for
     * the summaries. Or ANYTHING.
     */
    const char *follows;
    const char *label;    /* before the change of its text; NULL for the field's name */
    const char *sentence; /* if its text shows no change */
    bool text_is_digest;  /* in a form that cannot be told from a word */
    /* Like `follows`, but only if its text shows no change. */
    const char *follows_unseen;
} FieldRule;

static const FieldRule jax_rules[] = {
    {"unit", "program compiler", PROGRAM, PROGRAM},
    {"target", "", NULL, "the processor is of another kind"},
    {"cores", "", "CPU cores"},
    {"flags", "", "XLA flags"},
    {"flag_files", "flags", "files that XLA flags name"},
    {"locations", "program unit compiler", NULL,
     "the source moved to other lines or files, which counts for a program that spans processes"},
    {"partitioning", "program", "custom partitioning", "a custom partitioning rule changed"},
    {"plugin_devices", "devices plugin", NULL, "the devices or their topology changed"},
    {"jax.XLA_flags", "flags environment plugin_flags compiler", NULL,
     "XLA_FLAGS, LIBTPU_INIT_ARGS or a flag on the command line changed"},
    {"jax.accelerator_config", "target devices compiler plugin plugin_devices", "GPU",
     "the accelerators or their topology changed"},
    {"jax.backend_version", "compiler target plugin", NULL, "the backend's version changed"},
    {"jax.jax_lib_version", "compiler", NULL, "jaxlib's version changed"},
    {"jax.mosaic_gpu", "compiler program", NULL, "the tools that Mosaic GPU compiles with changed"},
    {"jax.custom_hook", "compiler", NULL, "the result of JAX's cache_key.custom_hook changed"},
    {"jax.compile_options", ANYTHING, NULL,
     "the options that JAX gives XLA changed, such as the optimization level or the device"},
    {"jax.remainder", ANYTHING, NULL, "something else that JAX hashes changed"},
    {0},
};

static const FieldRule torch_rules[] = {
    {"graph", "program compiler", PROGRAM, PROGRAM},
    {"inputs", "program compiler devices", "the arguments changed",
     "the order, strides or alignment of the arguments changed"},
    {"config", "setting environment compiler dump.", "torch._inductor.config",
     "a setting in torch._inductor.config changed, such as a custom pass"},
    {"backends", "compiler", "torch.backends"},
    {"modes", "compiler", "autocast and autograd modes"},
    {"sizes", "program inputs compiler", "what is known of the dynamic sizes"},
    {"aliasing", "program inputs", "arguments that share memory"},
    {"views", "program aliasing", NULL, "other arguments are views, or results of other operators",
     true},
    {"donated_buffers", "program graph inputs setting compiler", NULL,
     "the backward pass may overwrite other saved tensors, as when retain_graph changes", true},
    {"groups", "", "process groups"},
    {"registrations", "compiler", "code added to torch's compiler",
     "code that the program added to torch's compiler changed"},
    {"traced_code", "compiler registrations", "code that tracing runs",
     "code that the program added to torch's tracing changed"},
    {"builtin_data", "compiler registrations", "changes to the data of torch's compiler"},
    {"custom_operators", "program compiler", "custom operators and kernels",
     "the code of a custom operator or kernel changed"},
    {"lowerings", "compiler registrations builtin_data", NULL, "Inductor's lowerings changed"},
    {"decompositions", "compiler registrations builtin_data setting traced_code", NULL,
     "the decompositions of operators changed"},
    {"target", "devices hosts", NULL, "the processor is of another kind"},
    {"threads", "devices hosts", "CPU threads"},
    {"cxx", "devices hosts", "C++ compiler"},
    {"gpu", "devices", "GPU"},
    {"triton", "devices gpu compiler", "Triton"},
    {"rank", "groups", "rank, which this graph depends on"},
    {"hosts", "devices registrations", NULL, "only one of the two has code for the host", true},
    {"settings", ANYTHING, NULL, "a setting of Dynamo or AOTAutograd changed"},
    {"metadata", ANYTHING, NULL, "the layout of an intermediate result, or an annotation, changed"},
    {"unit", ANYTHING, NULL,
     "something else that torch hashes changed, such as the name of a variable", true},
    {0},
};

static const FieldRule triton_rules[] = {
    {"unit", "program globals compiler", NULL, "the kernel's source changed", true},
    {"attributes", "signature constants", NULL,
     "other arguments are multiples of 16, for which Triton specializes a kernel", true},
    {"globals", "program", "what the kernel reads or calls"},
    {"builtins", "program unit compiler"},
    {"options", "compiler target", NULL, "an option of the launch changed"},
    {"locations", "options", "source files"},
    {"triton.source", ANYTHING, NULL, "the kernel moved to other lines of its file"},
    {"triton.rest", ANYTHING, NULL, "something else that Triton hashes changed"},
    {0},
};

static const FieldRule cc_rules[] = {
    {"unit", "", "source", "the source changed"},
    /* It covers the preprocessed text, which depends on all of these. */
    {"headers", "unit flags compiler host_compiler target"},
    {"compiler", "", NULL, "the compiler is another program, or another build of this version"},
    {"flags", "", .follows_unseen = "compiler host_compiler"},
    {"target", "", .follows_unseen = "compiler host_compiler flags"},
    {"paths", "", .follows_unseen = "unit headers compiler host_compiler flags"},
    {0},
};

static const FieldRule common_rules[] = {
    {"unit", "program", PROGRAM, PROGRAM},
    {"keep_ir", "dump."},
    {"dump.inductor", "", "dumps (TORCH_COMPILE_DEBUG)"},
    {"dump.jax_ir", "", "dumps (JAX_DUMP_IR_TO)"},
    {"dump.temps", "", "dumps (-save-temps or --keep)"},
    {"dump.stages", "", "dumps (TRITON_KERNEL_DUMP)"},
    {"dump.xla", "", "dumps (--xla_dump_to)"},
    {0},
};

typedef struct Comparison {
    SummaryDiff diff;
    Differences differences;
    const FieldRule *rules;
    bool has_summaries, setting_changed, program_changed;
    Changes *changes;
} Comparison;

static bool field_starts_with(const Pb__Key *key, const char *field, const char *start) {
    return strncmp(key_field_text(key, field), start, strlen(start)) == 0;
}

bool key_is_of_cc(const Pb__Key *key) {
    return field_starts_with(key, "format", "oncecache cc ");
}

static const FieldRule *rules_of(const Pb__Key *key) {
    if (field_starts_with(key, "compiler", "jax "))
        return jax_rules;
    if (field_starts_with(key, "compiler", "inductor "))
        return torch_rules;
    if (field_starts_with(key, "compiler", "triton "))
        return triton_rules;
    return key_is_of_cc(key) ? cc_rules : common_rules;
}

static const FieldRule *rule_in(const FieldRule *rules, const char *field) {
    while (rules->field && strcmp(rules->field, field) != 0)
        rules++;
    return rules->field ? rules : NULL;
}

static FieldRule rule_of(const Comparison *comparison, const char *field) {
    const FieldRule *rule = rule_in(comparison->rules, field);

    rule = rule ? rule : rule_in(common_rules, field);
    return rule ? *rule : (FieldRule){field, ""};
}

static const FieldPair *pair_find(const Comparison *comparison, const char *name, size_t size) {
    for (size_t i = 0; i < comparison->differences.count; i++) {
        const FieldPair *pair = &comparison->differences.items[i];
        if (strncmp(pair->name, name, size) == 0 && (!pair->name[size] || name[size - 1] == '.'))
            return pair;
    }
    return NULL;
}

/* `words` is like FieldRule.follows. */
static bool any_changed(const Comparison *comparison, const char *words) {
    for (const char *word = words; *word; word += strspn(word, " ")) {
        size_t size = strcspn(word, " ");
        if (*word == *ANYTHING || pair_find(comparison, word, size) ||
            (comparison->program_changed && strncmp(word, "program", size) == 0) ||
            (comparison->setting_changed && strncmp(word, "setting", size) == 0))
            return true;
        word += size;
    }
    return false;
}

typedef struct FieldText {
    char text[DESCRIPTION_MAX + 1];
} FieldText;

/* Without the digest that `cc` puts last, in parentheses. */
static FieldText field_text(const Comparison *comparison, const Pb__Field *field) {
    FieldText out;

    snprintf(out.text, sizeof out.text, "%s", field ? field->text : "");
    char *last = strrchr(out.text, ' ');
    int size = 0;
    if (comparison->rules == cc_rules && last && sscanf(last, " (%*8[0-9a-f])%n", &size) == 0 &&
        !last[size])
        *last = '\0';
    return out;
}

static bool pair_shows_change(const Comparison *comparison, const FieldPair *pair) {
    return strcmp(field_text(comparison, pair->before).text,
                  field_text(comparison, pair->after).text) != 0;
}

static bool pair_follows_another(const Comparison *comparison, const FieldPair *pair,
                                 const FieldRule *rule) {
    return any_changed(comparison, rule->follows) ||
           (rule->follows_unseen && !pair_shows_change(comparison, pair) &&
            any_changed(comparison, rule->follows_unseen));
}

static void comparison_start(Comparison *comparison, Compiled before, Compiled after) {
    comparison->diff = (SummaryDiff){before.summary, after.summary};
    comparison->differences = keys_compare(before.key, after.key);
    comparison->rules = rules_of(after.key);
    comparison->has_summaries = before.summary->text && after.summary->text;
    comparison->setting_changed = comparison->program_changed = false;
    if (!comparison->has_summaries)
        return;
    comparison->setting_changed =
        summaries_compare(before.summary, after.summary, ITEM_SETTING, NULL) > 0;
    for (ItemKind kind = ITEM_WIRING + 1; kind-- > 0 && !comparison->program_changed;)
        comparison->program_changed =
            summaries_compare(before.summary, after.summary, kind, NULL) > 0;
}

static bool rule_is_about_headers(const Comparison *comparison, const FieldRule *rule) {
    return comparison->rules == cc_rules && strcmp(rule->field, "headers") == 0;
}

static bool rule_is_about_program(const Comparison *comparison, const FieldRule *rule) {
    return strcmp(rule->field, "unit") == 0 || strcmp(rule->field, "graph") == 0 ||
           strcmp(rule->field, "inputs") == 0 || rule_is_about_headers(comparison, rule);
}

/* A setting that both have, with different values, is two differing items. */
static size_t settings_count_changed(const SummaryDiff *diff) {
    size_t count = summaries_compare(diff->before, diff->after, ITEM_SETTING, NULL);

    for (size_t i = 0; i < summary_count(diff->before, ITEM_SETTING); i++) {
        const char *old = summary_first(diff->before, ITEM_SETTING)[i].item.text;
        for (size_t j = 0; j < summary_count(diff->after, ITEM_SETTING); j++) {
            const char *fresh = summary_first(diff->after, ITEM_SETTING)[j].item.text;
            count -= count > 1 && strncmp(old, fresh, strcspn(old, "=") + 1) == 0 &&
                     strcmp(old, fresh) != 0;
        }
    }
    return count;
}

size_t changes_count_beside_program(Compiled before, Compiled after) {
    Comparison comparison;

    comparison_start(&comparison, before, after);
    size_t count = comparison.setting_changed ? settings_count_changed(&comparison.diff) : 0;
    for (size_t i = 0; i < comparison.differences.count; i++) {
        const FieldPair *pair = &comparison.differences.items[i];
        FieldRule rule = rule_of(&comparison, pair->name);
        count += !rule_is_about_program(&comparison, &rule) &&
                 !pair_follows_another(&comparison, pair, &rule);
    }
    return count;
}

/* ---- Lines ---- */

void changes_clear_cleanup(Changes *changes) {
    for (size_t i = 0; i < changes->lines.count; i++)
        free(((char **)changes->lines.items)[i]);
    free(changes->lines.items);
}

static Status line_add(Changes *changes, const char *start, const char *joint, const char *end) {
    char *line;

    if (asprintf(&line, "%s%s%s", start, joint, end) < 0)
        return error_no_memory();
    Status status = vector_append(&changes->lines, &line, sizeof line);
    if (status < 0)
        free(line);
    return status;
}

/* ITEM_OPERATOR stands for the program, and ITEM_ATTRIBUTE for its details. MISS if none differ. */
static Status summary_line_add(const Comparison *comparison, ItemKind kind, const char *label) {
    const SummaryDiff *diff = &comparison->diff;
    AUTO(free) char *text = NULL;
    size_t size = 0;

    FILE *out = open_memstream(&text, &size);
    if (!out)
        return error_no_memory();
    Status status = kind == ITEM_OPERATOR    ? summary_diff_print_program(diff, out)
                    : kind == ITEM_ATTRIBUTE ? summary_diff_print_details(diff, out)
                                             : summary_diff_print_values(diff, kind, out);
    fclose(out);
    TRY(status);
    return size > 0 ? line_add(comparison->changes, label, ": ", text) : ONCECACHE_MISS;
}

static bool sizes_are_all_dynamic(const Summary *summary) {
    static const char setting[] = DYNAMIC_SETTING "True";

    for (size_t i = 0; i < summary_count(summary, ITEM_SETTING); i++)
        if (strncmp(summary_first(summary, ITEM_SETTING)[i].item.text, setting, strlen(setting)) ==
            0)
            return true;
    return false;
}

static Status program_line_add(const Comparison *comparison) {
    const SummaryDiff *diff = &comparison->diff;
    /* Another setting or version traces the same source to other operators and attributes. */
    bool is_retraced = any_changed(comparison, "setting compiler backends modes");

    /* That setting changes the arguments too. */
    if (!diff->full && sizes_are_all_dynamic(diff->before) != sizes_are_all_dynamic(diff->after))
        return ONCECACHE_OK;
    if (is_retraced && !diff->full &&
        summaries_compare(diff->before, diff->after, ITEM_OPERATOR, NULL) > 0 &&
        summaries_compare(diff->before, diff->after, ITEM_ARGUMENT, NULL) == 0)
        return ONCECACHE_OK;

    Status status = summary_line_add(comparison, ITEM_OPERATOR, PROGRAM);
    if (status != ONCECACHE_MISS || is_retraced)
        return status;
    status = summary_line_add(comparison, ITEM_ATTRIBUTE, PROGRAM);
    if (status != ONCECACHE_MISS)
        return status;
    comparison->changes->program_is_vague = true;
    return line_add(comparison->changes, PROGRAM, ": ",
                    "the same operators and constants, in another order or connected differently");
}

/* The summaries are equal, and have all of a program but the contents of its arrays. */
static bool only_arrays_changed(const Comparison *comparison, const FieldRule *rule) {
    return comparison->has_summaries && summary_first(comparison->diff.after, ITEM_WIRING) &&
           summary_first(comparison->diff.after, ITEM_ARRAY) &&
           (strcmp(rule->field, "unit") == 0 || strcmp(rule->field, "graph") == 0);
}

static Status arrays_line_add(const Comparison *comparison) {
    const Summary *summary = comparison->diff.after;
    const char *shape = summary_first(summary, ITEM_ARRAY)->item.text;

    if (summary_count(summary, ITEM_ARRAY) > 1 || strchr(shape, '#'))
        return line_add(comparison->changes, PROGRAM, ": ", "other values in a constant array");
    return line_add(comparison->changes, PROGRAM, ": other values in the constant array ", shape);
}

/* Why nothing more is known of a program's change. NULL if its compiler never has summaries. */
static const char *missing_summary_explain(const Comparison *comparison) {
    bool has_before = comparison->diff.before->text, has_after = comparison->diff.after->text;

    if (has_before != has_after)
        return has_before ? "no details, as this entry is gone or was stored without a summary"
                          : "no details, as that entry is gone or was stored without a summary";
    if (has_before || comparison->rules == common_rules)
        return NULL;
    return "no details, as neither entry has a summary; an older daemon or adapter keeps none";
}

static Status field_line_add(const Comparison *comparison, const FieldPair *pair,
                             const FieldRule *rule) {
    Changes *changes = comparison->changes;
    const char *label = rule->label ? rule->label : pair->name;

    if (strcmp(pair->name, "keep_ir") == 0)
        return line_add(changes, "--keep-ir", " was turned ", pair->after ? "on" : "off");
    if (strncmp(pair->name, "dump.", strlen("dump.")) == 0 && !(pair->before && pair->after))
        return line_add(changes, label, rule->label ? " were turned " : " was turned ",
                        pair->after ? "on" : "off");

    FieldText before = field_text(comparison, pair->before);
    FieldText after = field_text(comparison, pair->after);
    if (rule_is_about_headers(comparison, rule))
        return line_add(changes, "the headers changed", ": now ", after.text);
    if (strcmp(before.text, after.text) != 0 && !rule->text_is_digest) {
        bool by_words = comparison->rules == cc_rules && strcmp(pair->name, "flags") == 0;
        AUTO(free)
        char *change = by_words ? change_describe_by_words(before.text, after.text)
                                : change_describe_plainly(before.text, after.text);
        if (!change)
            return error_no_memory();
        if (*change)
            return line_add(changes, label, ": ", change);
    }
    if (only_arrays_changed(comparison, rule))
        return arrays_line_add(comparison);
    if (rule->sentence && strcmp(rule->sentence, PROGRAM) == 0) {
        const char *why = missing_summary_explain(comparison);
        changes->program_is_vague = true;
        return line_add(changes, PROGRAM, why ? ": " : "", why ? why : "");
    }
    if (rule->sentence)
        return line_add(changes, rule->sentence, "", "");
    return line_add(changes, label, ": ", "changed, in a part that the key does not describe");
}

static Status last_resort_add(const Comparison *comparison) {
    if (comparison->has_summaries) {
        Status status = summary_line_add(comparison, ITEM_OPTION, "an option changed");
        if (status != ONCECACHE_MISS)
            return status;
    }
    for (const FieldRule *rule = comparison->rules; rule->field; rule++) {
        const FieldPair *pair = pair_find(comparison, rule->field, strlen(rule->field));
        if (pair)
            return field_line_add(comparison, pair, rule);
    }
    return ONCECACHE_OK;
}

Status changes_find(Compiled before, Compiled after, bool full, Changes *changes) {
    Comparison comparison = {.changes = changes};

    comparison_start(&comparison, before, after);
    comparison.diff.full = full;
    if (comparison.setting_changed)
        TRY(summary_line_add(&comparison, ITEM_SETTING, "a setting changed"));
    if (comparison.program_changed)
        TRY(program_line_add(&comparison));
    for (size_t i = 0; i < comparison.differences.count; i++) {
        const FieldPair *pair = &comparison.differences.items[i];
        FieldRule rule = rule_of(&comparison, pair->name);
        if (!pair_follows_another(&comparison, pair, &rule))
            TRY(field_line_add(&comparison, pair, &rule));
    }
    return changes->lines.count > 0 ? ONCECACHE_OK : last_resort_add(&comparison);
}
