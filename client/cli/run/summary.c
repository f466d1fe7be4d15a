#include "client/cli/run/summary.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "client/cli/format/format.h"
#include "client/cli/query.h"
#include "client/common/command.h"

#define REASONS_SHOWN 3

static void uncached_describe(const Pb__Counters *counters, char *text, size_t capacity) {
    char reasons[REASONS_SHOWN * (WORD_MAX + 2) + 1] = "";
    uint64_t total = counters_uncached(counters);

    for (size_t i = 0; i < MIN(counters->n_uncached, REASONS_SHOWN); i++) {
        size_t used = strlen(reasons);
        snprintf(reasons + used, sizeof reasons - used, "%s%s", i > 0 ? ", " : "",
                 counters->uncached[i]->name);
    }
    if (total > 0)
        snprintf(text, capacity, ", %" PRIu64 " not cached (%s%s)", total, reasons,
                 counters->n_uncached > REASONS_SHOWN ? ", ..." : "");
}

static uint64_t counters_compiled(const Pb__Counters *counters) {
    return counters_get(counters, COUNTER_LEASES) + counters_get(counters, COUNTER_PASSES);
}

/* An entry was a hit for the daemon, but did not suit the worker, which compiled what it lacked. */
static bool counters_show_guard_miss(const Pb__Counters *counters) {
    for (size_t i = 0; i < counters->n_uncached; i++) {
        const char *last_word = strrchr(counters->uncached[i]->name, '.');
        if (last_word && strcmp(last_word, ".guard_miss") == 0)
            return true;
    }
    return false;
}

static uint64_t counters_loaded(const Pb__Counters *counters) {
    uint64_t hits = counters_get(counters, COUNTER_HITS);
    return hits - MIN(hits, counters_get(counters, COUNTER_REJECTED_HITS));
}

static bool counters_show_use(const Pb__Counters *counters) {
    return counters_get(counters, COUNTER_HITS) + counters_get(counters, COUNTER_MISSES) +
               counters_uncached(counters) >
           0;
}

void summary_print(const Pb__Counters *counters, bool restarted) {
    char uncached[512] = "";

    uncached_describe(counters, uncached, sizeof uncached);
    say("%" PRIu64 " compiled, %" PRIu64 " loaded, %s of compile time saved%s%s",
        counters_compiled(counters), counters_loaded(counters),
        ns_readable(counters_get(counters, COUNTER_SAVED_NS)).text, uncached,
        restarted                     ? " since the daemon started"
        : counters_show_use(counters) ? ""
                                      : "; if it did compile, see `oncecache doctor`");
}

void summary_point_to_dumps(const Pb__Counters *counters) {
    if (counters->undumped.len == DIGEST_SIZE)
        say("programs loaded from an earlier run wrote no dumps; `oncecache dump %s DIR` "
            "writes those of the slowest to compile, and `oncecache ls` lists the others",
            digest_readable(counters->undumped).text);
}

bool summary_has_only_hits(const Pb__Counters *counters, bool marked, bool allow_uncached) {
    char uncached[512] = "";

    uncached_describe(counters, uncached, sizeof uncached);
    if (counters_compiled(counters) > 0 || counters_get(counters, COUNTER_REJECTED_HITS) > 0)
        say("--require-hits: the job had to compile; `oncecache explain` says why");
    else if (counters_show_guard_miss(counters))
        say("--require-hits: the job had to compile, as an entry was for other sizes");
    else if (marked)
        say("--require-hits: a worker had to compile, without this daemon or in another namespace");
    else if (*uncached && !allow_uncached)
        say("--require-hits: the job had%s; --require-hits=cacheable allows that", uncached + 1);
    else if (counters_loaded(counters) == 0)
        say("--require-hits: the job loaded nothing from the cache; see `oncecache doctor`");
    else
        return true;
    return false;
}
