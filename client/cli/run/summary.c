#include "client/cli/run/summary.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "client/cli/format/format.h"
#include "client/cli/query.h"
#include "client/common/command.h"
#include "client/lib/reasons.h"

#define REASONS_SHOWN 3

/* A part of the closing line, which starts with a comma unless it is empty. */
typedef struct Clause {
    char text[768];
} Clause;

static Clause reasons_describe(Pb__Counter *const *reasons, size_t count, const char *what) {
    char names[REASONS_SHOWN * (WORD_MAX + 2) + 1] = "";
    uint64_t total = reasons_total(reasons, count);
    Clause clause = {""};

    for (size_t i = 0; i < MIN(count, REASONS_SHOWN); i++) {
        size_t used = strlen(names);
        snprintf(names + used, sizeof names - used, "%s%s", i > 0 ? ", " : "", reasons[i]->name);
    }
    if (total > 0)
        snprintf(clause.text, sizeof clause.text, ", %" PRIu64 " %s (%s%s)", total, what, names,
                 count > REASONS_SHOWN ? ", ..." : "");
    return clause;
}

/* Names the costliest program, unless the workers are of a version that only counts. */
static Clause not_cached_describe(const Pb__Counters *counters) {
    const Pb__UncachedProgram *costliest =
        counters->n_uncached_programs > 0 ? counters->uncached_programs[0] : NULL;
    Clause clause = reasons_describe(counters->uncached, counters->n_uncached, "not cached");
    size_t used = strlen(clause.text);

    if (costliest && used > 0)
        snprintf(clause.text + used - 1, sizeof clause.text - used + 1, ": %s%s took %s)",
                 costliest->name, counters->n_uncached_programs > 1 ? " and others" : "",
                 ns_readable(counters_get(counters, COUNTER_UNCACHED_NS)).text);
    return clause;
}

static Clause unverified_describe(const Pb__Counters *counters) {
    return reasons_describe(counters->unverified, counters->n_unverified, "not comparable");
}

static Clause verified_describe(const Pb__Counters *counters) {
    uint64_t verified = counters_get(counters, COUNTER_VERIFIED_HITS);
    Clause clause = {""};

    if (verified > 0)
        snprintf(clause.text, sizeof clause.text, ", %" PRIu64 " verified, %" PRIu64 " differed",
                 verified, counters_get(counters, COUNTER_DIFFERING_HITS));
    return clause;
}

static uint64_t counters_compiled(const Pb__Counters *counters) {
    return counters_get(counters, COUNTER_LEASES) + counters_get(counters, COUNTER_PASSES) +
           counters_get(counters, COUNTER_JOINT_COMPILES);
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

/* Without a result of AOTAutograd's, torch traces again, but may still load all its graphs. */
static bool counters_show_uncached_compile(const Pb__Counters *counters) {
    for (size_t i = 0; i < counters->n_uncached; i++)
        if (!reason_is_about_tracing(counters->uncached[i]->name))
            return true;
    return false;
}

static uint64_t counters_loaded(const Pb__Counters *counters) {
    uint64_t hits = counters_get(counters, COUNTER_HITS);
    return hits - MIN(hits, counters_get(counters, COUNTER_REJECTED_HITS)) +
           counters_get(counters, COUNTER_PEER_LOADS);
}

static bool counters_show_use(const Pb__Counters *counters) {
    return counters_get(counters, COUNTER_HITS) + counters_get(counters, COUNTER_MISSES) +
               counters_uncached(counters) + counters_compiled(counters) >
           0;
}

/*
 * The daemon lacks what has not been reported yet, and the job's state lacks the workers that
 * cannot reach it, such as those in a container.
 */
static uint64_t count_merge(const JobState *state, ClientCounter own, const Pb__Counters *counters,
                            Counter reported) {
    uint64_t by_workers = state ? state->totals[own] : 0;
    uint64_t by_daemon = counters ? counters_get(counters, reported) : 0;

    return MAX(by_workers, by_daemon);
}

Fallbacks summary_fallbacks(const JobState *state, const Pb__Counters *counters) {
    return (Fallbacks){
        count_merge(state, CLIENT_FALLBACKS, counters, COUNTER_FALLBACKS),
        count_merge(state, CLIENT_PUBLISHES_FAILED, counters, COUNTER_PUBLISHES_FAILED),
    };
}

static Clause count_describe(const char *before, uint64_t count, const char *after) {
    Clause clause = {""};

    if (count > 0)
        snprintf(clause.text, sizeof clause.text, "%s%" PRIu64 "%s", before, count, after);
    return clause;
}

void summary_print(const Pb__Counters *counters, Fallbacks fallbacks, TimeSaved saved,
                   bool restarted, bool cause_is_told) {
    bool used = counters_show_use(counters);
    /* Of a job that the daemon saw only a part of, the time would mislead. */
    bool timed = saved.known && used && !restarted && fallbacks.compiles == 0;

    say("%" PRIu64 " compiled%s, %" PRIu64 " loaded%s%s%s%s%s%s%s",
        counters_compiled(counters) + fallbacks.compiles,
        count_describe(" (", fallbacks.compiles, " without the daemon)").text,
        counters_loaded(counters),
        count_describe(", ", fallbacks.failed_publishes, " could not be published").text,
        not_cached_describe(counters).text, verified_describe(counters).text,
        unverified_describe(counters).text, timed ? "; " : "",
        timed ? time_saved_describe(saved).text : "",
        restarted ? " since the daemon started"
        : used || cause_is_told || fallbacks.compiles > 0
            ? ""
            : "; if it did compile, see `oncecache doctor`");
}

void summary_print_uncounted(Fallbacks fallbacks, bool had_daemon, const char *cause) {
    say("%s: %s%s%s", had_daemon ? "no summary" : "ran without the cache", cause,
        count_describe("; ", fallbacks.compiles, " compiled without the daemon").text,
        count_describe("; ", fallbacks.failed_publishes, " could not be published").text);
}

void summary_point_to_dumps(const Pb__Counters *counters) {
    if (counters->undumped.len == DIGEST_SIZE)
        say("programs that another run or host compiled wrote no dumps here; "
            "`oncecache dump %s DIR` writes those of the slowest, and also takes a name or '*'",
            digest_readable(counters->undumped).text);
}

bool summary_has_only_hits(const Pb__Counters *counters, Fallbacks fallbacks, bool marked,
                           bool allow_uncached) {
    if (!counters)
        say("--require-hits: the daemon was not there throughout, so the job may have compiled");
    else if (counters_compiled(counters) > 0 || counters_get(counters, COUNTER_REJECTED_HITS) > 0)
        say("--require-hits: the job had to compile; `oncecache explain` says why");
    else if (fallbacks.compiles > 0)
        say("--require-hits: a worker had to compile, without the daemon");
    else if (counters_show_guard_miss(counters))
        say("--require-hits: the job had to compile, as an entry was for other sizes");
    else if (marked)
        say("--require-hits: a worker had to compile, without this daemon or in another namespace");
    else if (counters_show_uncached_compile(counters) && !allow_uncached)
        say("--require-hits: the job had%s; --require-hits=cacheable allows that",
            not_cached_describe(counters).text + 1);
    else if (counters_loaded(counters) == 0)
        say("--require-hits: the job loaded nothing from the cache; see `oncecache doctor`");
    else
        return true;
    return false;
}

bool summary_is_verified(const Pb__Counters *counters, bool marked) {
    if (counters && counters_get(counters, COUNTER_DIFFERING_HITS) > 0)
        say("--verify: the cache differs from a fresh compile; `oncecache explain` shows how");
    else if (marked)
        say("--verify: a worker found that the cache differs from a fresh compile; see its output");
    else if (!counters)
        say("--verify: the daemon was not there throughout, so it is not known what was verified");
    else if (!counters_find(counters, COUNTER_VERIFIED_HITS))
        say("--verify: the daemon is too old to count what was verified; restart or upgrade it");
    else if (counters_get(counters, COUNTER_VERIFIED_HITS) > 0)
        return true;
    else if (counters_loaded(counters) == 0)
        say("--verify: nothing was verified, as the job had no hit; run it again to check its "
            "entries");
    else
        say("--verify: nothing was verified: %" PRIu64 " loaded%s", counters_loaded(counters),
            counters->n_unverified > 0
                ? unverified_describe(counters).text
                : ", but not in the sample or by a client that cannot verify");
    return false;
}
