/*
 * A job has many programs of one name, such as forty called jit_add, and they differ from each
 * other less than any does from its counterpart under another compiler. So an entry that the miss's
 * own run published or loaded is a sibling, and no explanation, unless it is the same program or
 * comes from the same function: then the miss is a recompile.
 *
 * Candidates are ranked by a sum of costs, one for each thing that would have had to change, then
 * by how many items of the summaries and words of the keys differ, and then by last use. Those that
 * the run uses are ranked apart from the others, and in_use_is_nearer() decides between the two
 * winners.
 */
#include "client/cli/explain/nearest.h"

#include <string.h>

#include "client/cli/explain/changes.h"
#include "proto/message.h"

enum {
    COST_OF_DETAILS = 1,
    /* Less than a field: after an edit, each set of flags misses because of that edit. */
    COST_OF_C_SOURCE = 1,
    COST_OF_FIELD = 2,
    COST_OF_CONSTANTS = 2,
    COST_OF_OPERATORS = 2,
    COST_OF_FILE = 2,
    /* More than a field: programs of one name differ mostly in their arguments. */
    COST_OF_ARGUMENTS = 3,
    /* How many more changes an earlier version of the program may have than an entry in use. */
    COST_OF_USE = 4,
    COST_OF_ALL_OPERATORS = 6,
    COST_OF_NO_FIELDS = 1000,
};

static const char *line_number_skip(const char *name) {
    static const char mark[] = "-line";

    if (*name != '-' || strncmp(name, mark, strlen(mark)) != 0)
        return name;
    name += strlen(mark);
    return name + strspn(name, "0123456789");
}

bool names_are_alike(const char *left, const char *right) {
    while (*left && *left == *right) {
        const char *past_left = line_number_skip(left), *past_right = line_number_skip(right);
        bool skips = past_left > left && past_right > right;
        left = skips ? past_left : left + 1;
        right = skips ? past_right : right + 1;
    }
    return *left == *right;
}

/* Each host of a job has its own name for it, and a job that `run` did not start has none. */
static bool is_of_same_run(const Subject *subject, const Candidate *candidate) {
    const Pb__Missed *missed = subject->missed;
    const Pb__Entry *entry = candidate->listed->entry;

    if (*missed->job && *entry->job && !*entry->host)
        return strcmp(entry->job, missed->job) == 0;
    return entry->published_ms >= subject->run_began_ms ||
           (candidate->summary->text && !*entry->host && entry->pid == missed->pid &&
            !subject->summary->text);
}

static bool fields_are_equal(const Pb__Key *left, const Pb__Key *right, const char *name) {
    for (size_t i = 0; i < left->n_fields; i++)
        for (size_t j = 0; strcmp(left->fields[i]->name, name) == 0 && j < right->n_fields; j++)
            if (strcmp(right->fields[j]->name, name) == 0)
                return bytes_equal(left->fields[i]->sha256, right->fields[j]->sha256);
    return false;
}

/* A source is "FILE:LINE". An edit above a function changes its line. */
static bool sources_are_equal(const Summary *left, const Summary *right, bool with_line) {
    const SummaryItem *one = summary_first(left, ITEM_SOURCE);
    const SummaryItem *other = summary_first(right, ITEM_SOURCE);

    if (!one || !other)
        return false;
    return strncmp(one->item.text, other->item.text,
                   with_line ? SUMMARY_MAX : strcspn(one->item.text, ":") + 1) == 0;
}

/* In how many places two texts have another word or number: f32[8,16] and f32[32,16] in one. */
static uint64_t words_differing(const char *left, const char *right) {
    uint64_t count = 0;

    while (*left || *right) {
        size_t left_size = strcspn(left, " ,["), right_size = strcspn(right, " ,[");
        count += left_size != right_size || memcmp(left, right, left_size) != 0;
        left += left_size + (left[left_size] != '\0');
        right += right_size + (right[right_size] != '\0');
    }
    return count;
}

typedef struct ProgramDistance {
    uint64_t cost, items;
    bool arguments_differ, is_unrelated;
} ProgramDistance;

static ProgramDistance summaries_measure(const Summary *before, const Summary *after) {
    ProgramDistance distance = {0};
    size_t differing[ITEM_WIRING + 1];
    size_t operators = summary_count(before, ITEM_OPERATOR) + summary_count(after, ITEM_OPERATOR);

    for (ItemKind kind = 0; kind <= ITEM_WIRING; kind++)
        distance.items += differing[kind] = summaries_compare(before, after, kind, NULL);
    distance.arguments_differ = differing[ITEM_ARGUMENT] > 0;
    if (distance.arguments_differ)
        distance.cost += COST_OF_ARGUMENTS;
    /* Other shapes bring other sizes and arrays with them, but not another learning rate. */
    if (distance.arguments_differ ? summaries_differ_in_fractions(before, after)
                                  : differing[ITEM_CONSTANT] + differing[ITEM_ARRAY] > 0)
        distance.cost += COST_OF_CONSTANTS;
    if (differing[ITEM_OPERATOR] > 0)
        distance.cost +=
            COST_OF_OPERATORS + COST_OF_ALL_OPERATORS * differing[ITEM_OPERATOR] / operators;
    if (distance.cost == 0 && distance.items > 0)
        distance.cost = COST_OF_DETAILS;
    if (summary_first(after, ITEM_SOURCE) && !sources_are_equal(before, after, false)) {
        distance.cost += COST_OF_FILE;
        distance.is_unrelated = differing[ITEM_OPERATOR] > 0 && differing[ITEM_ARGUMENT] > 0;
    }
    distance.items += summaries_compare(before, after, ITEM_OPTION, NULL);
    distance.items += summaries_compare(before, after, ITEM_SOURCE, NULL);
    return distance;
}

/* An entry of an earlier version has no summary, and neither has one that has gone. */
static ProgramDistance texts_measure(const Pb__Key *before, const Pb__Key *after) {
    /* Torch's `unit` is a digest, and two other fields have the operators and the arguments. */
    bool is_graph = *key_field_text(after, "inputs");
    const char *arguments = is_graph ? "inputs" : "unit";
    ProgramDistance distance = {0};

    if (key_is_of_cc(after))
        return (ProgramDistance){fields_are_equal(before, after, "unit") ? 0 : COST_OF_C_SOURCE};
    distance.arguments_differ =
        strcmp(key_field_text(before, arguments), key_field_text(after, arguments)) != 0;
    if (distance.arguments_differ)
        distance.cost = COST_OF_ARGUMENTS;
    else if (!fields_are_equal(before, after, is_graph ? "graph" : "unit"))
        distance.cost = COST_OF_CONSTANTS;
    /* So that among equals, an entry with a summary is nearer. */
    distance.items = distance.cost > 0 ? SUMMARY_MAX : 0;
    return distance;
}

static uint64_t keys_words_differing(const Pb__Key *before, const Pb__Key *after) {
    Differences differences = keys_compare(before, after);
    uint64_t count = 0;

    for (size_t i = 0; i < differences.count; i++) {
        const FieldPair *pair = &differences.items[i];
        count += words_differing(pair->before ? pair->before->text : "",
                                 pair->after ? pair->after->text : "");
    }
    return count;
}

static bool distance_is_less(const Distance *left, const Distance *right) {
    for (size_t i = 0; i < COUNT_OF(left->members); i++)
        if (left->members[i] != right->members[i])
            return left->members[i] < right->members[i];
    return false;
}

bool candidate_is_in_use(const Subject *subject, const Candidate *candidate) {
    uint64_t hit_ms = candidate->listed->last_hit_ms;

    return is_of_same_run(subject, candidate) ||
           (hit_ms >= subject->run_began_ms && hit_ms <= subject->missed->at_ms);
}

/*
 * After an upgrade, a function's second shape missed because of the upgrade, and not because of the
 * first shape. So an unused entry is preferred even with more changes, but only if it is more like
 * the program.
 */
bool in_use_is_nearer(const Distance *in_use, const Distance *other) {
    bool is_earlier_version = other->program_cost < in_use->program_cost ||
                              (in_use->arguments_differ && !other->arguments_differ);

    return in_use->members[0] + (is_earlier_version ? COST_OF_USE : 0) < other->members[0];
}

bool candidate_is_nearer(const Subject *subject, const Candidate *candidate, const Distance *best,
                         Distance *distance) {
    const Pb__Entry *entry = candidate->listed->entry;
    Compiled before = {entry->key, candidate->summary};
    Compiled after = {subject->missed->key, subject->summary};
    uint64_t hit_ms = candidate->listed->last_hit_ms;
    /* A hit after the miss may be a later run's, so it only decides between equals. */
    bool is_hit_later = hit_ms > subject->missed->at_ms;

    if (candidate_is_in_use(subject, candidate) &&
        !sources_are_equal(before.summary, after.summary, true) &&
        !fields_are_equal(before.key, after.key, "unit"))
        return false;

    ProgramDistance program = before.summary->text && after.summary->text
                                  ? summaries_measure(before.summary, after.summary)
                                  : texts_measure(before.key, after.key);
    uint64_t cost = program.cost;
    /* Most candidates end here, before the slower comparison of the keys. */
    if (program.is_unrelated || (best && cost > best->members[0]))
        return false;
    cost += COST_OF_FIELD * changes_count_beside_program(before, after);
    cost += entry->key->n_fields == 0 ? COST_OF_NO_FIELDS : 0;
    *distance =
        (Distance){{cost, program.items, keys_words_differing(before.key, after.key), is_hit_later,
                    UINT64_MAX - MAX(entry->published_ms, is_hit_later ? 0 : hit_ms)},
                   program.cost,
                   program.arguments_differ,
                   is_of_same_run(subject, candidate)};
    return !best || distance_is_less(distance, best);
}
