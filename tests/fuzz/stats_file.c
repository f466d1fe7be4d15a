/* A namespace's history file, and what is then made of it: metrics, and the words of `explain`. */
#include "daemon/service/telemetry/stats_file.h"

#include "base/text.h"
#include "client/cli/explain/changes.h"
#include "proto/prometheus.h"
#include "tests/fuzz/fuzz.h"

static void keys_tell(const Pb__Key *before, const Pb__Key *after) {
    Differences differences = keys_compare(before, after);

    for (const FieldPair *pair = differences.items; pair < differences.items + differences.count;
         pair++) {
        AUTO(free)
        char *change = change_describe(pair->before ? pair->before->text : "",
                                       pair->after ? pair->after->text : "");
        assert(text_is_clean(change));
    }
}

/* Names serve as summaries, of which a history file has none. */
static void changes_tell(const Pb__Key *before, const Pb__Key *after) {
    AUTO(summary_clear) Summary earlier = {0};
    AUTO(summary_clear) Summary later = {0};
    AUTO(changes_clear) Changes changes = {0};

    if (summary_parse(before->name, &earlier) < 0 || summary_parse(after->name, &later) < 0 ||
        changes_find((Compiled){before, &earlier}, (Compiled){after, &later}, true, &changes) < 0)
        abort();
    for (size_t i = 0; i < changes.lines.count; i++)
        assert(text_is_clean(((char **)changes.lines.items)[i]));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static FILE *nowhere;
    AUTO(arena_clear) Arena arena = {0};
    Pb__Statistics statistics = PB__STATISTICS__INIT;
    Pb__History history = PB__HISTORY__INIT;
    NamespaceState *namespaces = NULL, *state = namespaces_get(&namespaces, &(Namespace){"fuzz"});

    if (!nowhere && !(nowhere = fopen("/dev/null", "we")))
        abort();
    (void)stats_file_restore(state, data, size);
    miss_log_describe(&state->miss_log, &arena, &history);
    for (size_t i = 1; i < history.n_misses; i++) {
        keys_tell(history.misses[i - 1]->key, history.misses[i]->key);
        changes_tell(history.misses[i - 1]->key, history.misses[i]->key);
    }
    history.counters = stats_describe(&state->stats, NULL, &arena);
    statistics.spaces = &history.counters;
    statistics.n_spaces = 1;
    metrics_print(&statistics, nowhere);
    namespaces_clear(&namespaces);
    return 0;
}
