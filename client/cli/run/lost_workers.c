#include "client/cli/run/lost_workers.h"

#include "client/common/terminal.h"

static bool worker_is_lost(const Worker *worker) {
    return worker_lost(worker) && !worker_loss(worker)->is_doubtful;
}

static Phrase others_phrase(size_t count) {
    Phrase phrase = {""};

    if (count > 1)
        snprintf(phrase.text, sizeof phrase.text, " and %zu more", count - 1);
    return phrase;
}

static void cause_print(const Workers *workers, const Worker *first) {
    const Loss *loss = worker_loss(first);
    FrameworkSet set = 0;
    bool is_known = false;
    size_t count = 0;
    Worker *each;

    for (size_t i = 0; (each = workers_at(workers, i)); i++)
        if (worker_is_lost(each) && worker_loss(each) == loss) {
            is_known |= each->is_reported;
            each->is_reported = true;
            set |= worker_lost(each);
            count++;
        }
    if (!is_known)
        say("no cache for %s in %s%s: %s. %s", frameworks_phrase(set).text,
            worker_phrase(first).text, others_phrase(count).text, loss->why, loss->advice);
}

/* An adapter that has failed prints its own line. */
static void causes_print(const Workers *workers, bool has_ended) {
    const Worker *each;

    /* The outermost `run` speaks for all, but one with --require-hits must explain its verdict. */
    if (workers->is_nested && !workers->scans)
        return;
    for (size_t i = 0; (each = workers_at(workers, i)); i++)
        if (worker_is_lost(each) && !each->is_reported && (has_ended || worker_is_settled(each)))
            cause_print(workers, each);
}

uint64_t lost_workers_watch(void *context) {
    uint64_t pause_ms = workers_update(context);

    causes_print(context, false);
    return pause_ms;
}

/* Counts those that lost their adapter or whose adapter failed. `first` is set if there are any. */
static size_t uncached_count(const Workers *workers, const Worker **first) {
    const Worker *each;
    size_t count = 0;

    for (size_t i = 0; (each = workers_at(workers, i)); i++)
        if ((worker_is_lost(each) || *each->failure) && count++ == 0)
            *first = each;
    return count;
}

bool lost_workers_print(Workers *workers) {
    const Worker *first;

    (void)workers_update(workers);
    causes_print(workers, true);
    return uncached_count(workers, &first) > 0;
}

bool lost_workers_are_none(const Workers *workers) {
    const Worker *first = NULL;
    size_t count = uncached_count(workers, &first);

    if (first)
        say("--require-hits: %s%s ran without the cache, and so may have compiled",
            worker_phrase(first).text, others_phrase(count).text);
    return !first;
}
