/* oncecache stats: the counters, for people, for scripts and for Prometheus. */
#include <stdio.h>
#include <string.h>

#include "base/quantity.h"
#include "client/cli/format/format.h"
#include "client/cli/format/json.h"
#include "client/cli/format/time_saved.h"
#include "client/cli/format/uncached.h"
#include "client/cli/query.h"
#include "client/common/command.h"
#include "client/common/terminal.h"
#include "proto/prometheus.h"

enum {
    ALL,
    PROMETHEUS,
    ZERO
};

/* ---- JSON ---- */

static json_t *json_from_named(Pb__Counter *const *counters, size_t count) {
    AUTO(json_decref) json_t *object = json_object();

    for (size_t i = 0; i < count; i++)
        if (json_object_set_new(object, counters[i]->name, json_from_count(counters[i]->value)) < 0)
            return NULL;
    return take(object);
}

static json_t *json_from_counters(const Pb__Counters *counters) {
    json_t *compilers = json_object(), *programs = json_array();

    for (size_t i = 0; i < counters->n_uncached_programs; i++)
        json_array_append_new(programs, json_from_uncached_program(counters->uncached_programs[i]));
    for (size_t i = 0; i < counters->n_compilers; i++) {
        const Pb__Compiler *compiler = counters->compilers[i];
        json_object_set_new(compilers, compiler->name,
                            json_pack("{so so so so}", "hits", json_from_count(compiler->hits),
                                      "misses", json_from_count(compiler->misses), "saved_ns",
                                      json_from_count(compiler->saved_ns), "compile_ns",
                                      json_from_count(compiler->compile_ns)));
    }
    return json_merged(json_from_named(counters->counters, counters->n_counters),
                       json_pack("{ss so so so so so}", "namespace", counters->space, "since_ms",
                                 json_from_count(counters->since_ms), "uncached",
                                 json_from_named(counters->uncached, counters->n_uncached),
                                 "unverified",
                                 json_from_named(counters->unverified, counters->n_unverified),
                                 "compilers", compilers, "uncached_programs", programs));
}

static json_t *json_from_fleet(const Pb__FleetState *fleet, bool whole) {
    if (!fleet)
        return json_null();
    return json_pack("{ss sb sb ss? sb sb sb so so so ss? ss?}", "url", fleet->url, "up", fleet->up,
                     "joined", fleet->joined, "cause", fleet->up ? NULL : fleet->cause, "leases",
                     fleet->leases, "read_only", fleet->read_only, "secret_differs",
                     fleet->secret_differs, "outages", json_from_count(fleet->outages), "requests",
                     whole ? json_from_count(fleet->requests) : json_null(), "owing",
                     whole ? json_from_count(fleet->owing) : json_null(), "failure",
                     *fleet->failure ? fleet->failure : NULL, "write_refusal",
                     *fleet->write_refusal ? fleet->write_refusal : NULL);
}

static json_t *json_from_statistics(const Pb__Statistics *statistics, bool all) {
    bool whole = statistics->whole;
    /* clang-format off */
    json_t *rest = json_pack("{s{ss so so so so so so so so so}}", "daemon",
                             "version", statistics->version,
                             "started_ms", json_from_count(statistics->started_ms),
                             "stalls", json_from_count(statistics->stalls),
                             "stalled_ms", json_from_count(statistics->stalled_ms),
                             "store_max_size", json_from_count(statistics->store_max_size),
                             "store_file_bytes", whole ? json_from_count(statistics->store_file_bytes) : json_null(),
                             "store_used_bytes", whole ? json_from_count(statistics->store_used_bytes) : json_null(),
                             "disk_free_bytes", whole ? json_from_count(statistics->disk_free_bytes) : json_null(),
                             "memory_max_size", json_from_count(statistics->memory_max_size),
                             "memory_used_bytes", whole ? json_from_count(statistics->memory_used_bytes) : json_null());
    /* clang-format on */
    json_object_set_new(rest, "fleet", json_from_fleet(statistics->fleet, whole));
    if (all) {
        json_t *spaces = json_array();
        for (size_t i = 0; i < statistics->n_spaces; i++)
            json_array_append_new(spaces, json_from_counters(statistics->spaces[i]));
        json_object_set_new(rest, "namespaces", spaces);
    }
    return json_merged(json_from_counters(statistics->spaces[0]), rest);
}

/* ---- For people ---- */

#define GET(counter) counters_get(counters, COUNTER_##counter)
#define LINE "  %-11s %10s  "

static void headline_print(const Pb__Counters *counters) {
    uint64_t asked = GET(HITS) + GET(MISSES), compiled = GET(LEASES) + GET(PASSES);
    TimeSaved saved = {0};

    styled_print(STYLE_BOLD, "Namespace %s", counters->space);
    printf(", over the last %s\n", age_readable(counters->since_ms).text);
    printf(LINE "%s of %s\n", "Hits", count_readable(GET(HITS)).text,
           asked ? percent_readable(GET(HITS), asked).text : "none", count_readable(asked).text);
    printf(LINE "%s compiled for the cache", "Misses", count_readable(GET(MISSES)).text,
           count_readable(GET(LEASES)).text);
    if (GET(PASSES) > 0)
        printf(", %s compiled without a lease", count_readable(GET(PASSES)).text);
    if (GET(MISSES) > compiled)
        printf(", %s looked up and not compiled", count_readable(GET(MISSES) - compiled).text);
    putchar('\n');
    printf(LINE "bypassed the cache", "Not cached",
           count_readable(counters_uncached(counters)).text);
    if (GET(UNCACHED_NS) > 0)
        printf(", and took %s to compile", ns_readable(GET(UNCACHED_NS)).text);
    putchar('\n');
    time_saved_add(&saved, counters);
    printf(LINE "off the clocks of jobs, by estimate\n", "Time saved",
           signed_ns_readable(saved.known, saved.clock_ns).text);
    printf(LINE "of CPU time, over all workers\n", "Work spared",
           signed_ns_readable(saved.known, saved.cpu_ns).text);
    printf(LINE "for other workers' compiles\n", "Waited", ns_readable(GET(WAITED_NS)).text);
    printf(LINE "%s stored", "Entries", count_readable(GET(ENTRIES)).text,
           size_readable(GET(STORED_BYTES)).text);
    if (counters->max_size > 0)
        printf(" of a quota of %s", size_readable(counters->max_size).text);
    if (GET(PINNED_BYTES) > 0)
        printf(", %s pinned", size_readable(GET(PINNED_BYTES)).text);
    printf(", %s in memory\n", size_readable(GET(MEMORY_BYTES)).text);
    if (GET(FLEET_HITS) + GET(FLEET_MISSES) + GET(FLEET_UPLOADS) > 0)
        printf(LINE "entries came from it (%s), and %s went to it (%s)\n", "Fleet",
               count_readable(GET(FLEET_HITS)).text, size_readable(GET(FLEET_BYTES_IN)).text,
               count_readable(GET(FLEET_UPLOADS)).text, size_readable(GET(FLEET_BYTES_OUT)).text);
    if (GET(COMPILING) + GET(WAITING) > 0)
        printf(LINE "with %s waiting; see `oncecache leases`\n", "Compiling",
               count_readable(GET(COMPILING)).text, count_readable(GET(WAITING)).text);
}

#define COMPILER_FORMAT "  %-16s %9s %9s %8s %10s\n"

static void compilers_print(const Pb__Counters *counters) {
    if (counters->n_compilers > 0)
        styled_print(STYLE_BOLD, "\n" COMPILER_FORMAT, "COMPILER", "HITS", "MISSES", "HIT RATE",
                     "COMPILED");
    for (size_t i = 0; i < counters->n_compilers; i++) {
        const Pb__Compiler *compiler = counters->compilers[i];
        printf(COMPILER_FORMAT, compiler->name, count_readable(compiler->hits).text,
               count_readable(compiler->misses).text,
               percent_readable(compiler->hits, compiler->hits + compiler->misses).text,
               ns_readable(compiler->compile_ns).text);
    }
}

static int counter_compare(const void *left, const void *right) {
    return strcmp((*(Pb__Counter *const *)left)->name, (*(Pb__Counter *const *)right)->name);
}

/* A reason starts with its compiler, so sorting groups them by that. */
static void reasons_print(Pb__Counter **reasons, size_t count, const char *heading) {
    if (count == 0)
        return;
    qsort(reasons, count, sizeof(Pb__Counter *), counter_compare);
    styled_print(STYLE_BOLD, "\n  %-30s %5s\n", heading, "COUNT");
    for (size_t i = 0; i < count; i++)
        printf("  %-30s %5s\n", reasons[i]->name, count_readable(reasons[i]->value).text);
}

/* Whether the headline shows it already, or every job causes it. */
static bool counter_is_routine(Counter counter) {
    return counter <= COUNTER_LEASES || counter == COUNTER_WAITS || counter == COUNTER_PUBLISHES ||
           counter == COUNTER_DISK_READS ||
           (counter >= COUNTER_FLEET_HITS && counter <= COUNTER_FLEET_BYTES_OUT) ||
           counter >= COUNTER_SAVED_NS;
}

static void events_print(const Pb__Counters *counters) {
    bool first = true;

    for (Counter counter = 0; counter < COUNTER_COUNT; counter++) {
        uint64_t value = counters_get(counters, counter);
        if (value == 0 || counter_is_routine(counter))
            continue;
        if (first)
            styled_print(STYLE_BOLD, "\n  %-21s %5s\n", "EVENT", "COUNT");
        first = false;
        printf("  %-21s %5s  %s\n", counter_table[counter].name, count_readable(value).text,
               counter_table[counter].meaning);
    }
}

#define SPACE_FORMAT "  %-16s %9s %9s %10s %10s %10s\n"

static void spaces_print(const Pb__Statistics *statistics) {
    styled_print(STYLE_BOLD, SPACE_FORMAT, "NAMESPACE", "HITS", "MISSES", "NOT CACHED", "SAVED",
                 "STORED");
    for (size_t i = 0; i < statistics->n_spaces; i++) {
        const Pb__Counters *counters = statistics->spaces[i];
        TimeSaved saved = {0};
        time_saved_add(&saved, counters);
        printf(SPACE_FORMAT, counters->space, count_readable(GET(HITS)).text,
               count_readable(GET(MISSES)).text, count_readable(counters_uncached(counters)).text,
               signed_ns_readable(saved.known, saved.clock_ns).text,
               size_readable(GET(STORED_BYTES)).text);
    }
}

static void statistics_print(const Pb__Statistics *statistics, bool all) {
    for (size_t i = 0; i < (all ? statistics->n_spaces : 1); i++) {
        const Pb__Counters *counters = statistics->spaces[i];
        headline_print(counters);
        compilers_print(counters);
        reasons_print(counters->uncached, counters->n_uncached, "NOT CACHED, BY REASON");
        uncached_programs_print(counters);
        reasons_print(counters->unverified, counters->n_unverified, "NOT COMPARABLE, BY REASON");
        events_print(counters);
        putchar('\n');
    }
    styled_print(STYLE_BOLD, "Daemon %s", statistics->version);
    printf(", up for %s\n", age_readable(statistics->started_ms).text);
    printf(LINE "of %s", "Store", size_readable(statistics->store_used_bytes).text,
           size_readable(statistics->store_max_size).text);
    if (statistics->whole)
        printf("; %s is free on its disk\n", size_readable(statistics->disk_free_bytes).text);
    else
        puts(", not counting what other users keep");
    printf(LINE "of %s\n", "Memory", size_readable(statistics->memory_used_bytes).text,
           size_readable(statistics->memory_max_size).text);
    if (statistics->stalls > 0)
        printf(LINE "%s in all; its log says when\n", "Stalls",
               count_readable(statistics->stalls).text,
               duration_readable(statistics->stalled_ms).text);
    if (statistics->fleet)
        printf("  %-11s %s, %s\n", "Fleet", statistics->fleet->url,
               fleet_state_line(statistics->fleet).text);
    if (statistics->fleet && statistics->fleet->owing > 0)
        printf(LINE "uploads are waiting\n", "", count_readable(statistics->fleet->owing).text);
    if (statistics->n_spaces > 1) {
        putchar('\n');
        spaces_print(statistics);
    }
}

static int stats(Invocation *invocation) {
    AUTO(frame_clear) Frame reply = {0};
    bool all = option_value(invocation, ALL), prometheus = option_value(invocation, PROMETHEUS),
         zero = option_value(invocation, ZERO);
    /* People and Prometheus get every namespace that they may see, unless they chose one. */
    bool wide = all || (!invocation->json && !zero && !invocation->space);

    if (prometheus && invocation->json)
        return error_set(ONCECACHE_E_INVALID, "give --json or --prometheus, not both");
    if (wide)
        admin_connect_if_allowed(invocation->client);
    TRY(query_statistics(invocation->client, wide, zero, &reply));

    const Pb__Statistics *statistics = frame_reply(&reply)->statistics;
    if (invocation->json)
        TRY(json_print_whole(json_from_statistics(statistics, all)));
    else if (prometheus)
        metrics_print(statistics, stdout);
    else
        statistics_print(statistics, all);
    if (zero && !invocation->json && !prometheus)
        puts("\nThe counters now start again from zero.");
    return EXIT_DONE;
}

const Command stats_command = {
    .name = "stats",
    .operands = "",
    .summary = "Show what the cache has done",
    .details = "Counters outlast a restart of the daemon. Each reason for not caching is\n"
               "explained on its compiler's page of the documentation.",
    .example =
        "oncecache stats\noncecache stats --json | jq .hits\nsudo oncecache stats --prometheus",
    .options =
        {
            [ALL] = {"all", 'a', OPTION_FLAG, NULL, "each namespace that you may read, in full"},
            [PROMETHEUS] = {"prometheus", 0, OPTION_FLAG, NULL,
                            "print Prometheus text, with histograms"},
            [ZERO] = {"zero", 'z', OPTION_FLAG, NULL,
                      "print the counters, and then set them to zero"},
        },
    .prints_data = true,
    .administers = true,
    .run = stats,
};
