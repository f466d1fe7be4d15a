#include "proto/prometheus.h"

#include <inttypes.h>
#include <stdbool.h>
#include <string.h>

#include "base/clock.h"
#include "base/macros.h"
#include "base/text.h"

#define NAME_SIZE 96

/* The series of one name, which Prometheus wants together. */
typedef struct Family {
    FILE *out;
    char name[NAME_SIZE];
    CounterUnit unit;
} Family;

typedef struct Labels {
    const char *space; /* each may be NULL */
    const char *name, *value;
} Labels;

/* A number in a message, by its place. */
typedef struct Member {
    const char *name;
    CounterUnit unit;
    size_t offset;
    const char *meaning;
} Member;

static uint64_t member_read(const Member *member, const void *message) {
    uint64_t value;

    memcpy(&value, (const char *)message + member->offset, sizeof value);
    return value;
}

/* Prometheus has times in seconds, and wants the unit and the type to show in the name. */
static Family family_begin(FILE *out, const CounterInfo *info, const char *type) {
    Family family = {.out = out, .unit = info->unit};
    size_t stem = strlen(info->name);

    if (stem > 3 && strcmp(info->name + stem - 3, "_ns") == 0)
        stem -= 3;
    snprintf(family.name, sizeof family.name, "oncecache_%.*s%s%s", (int)stem, info->name,
             info->unit == UNIT_NS ? "_seconds" : "", strcmp(type, "counter") == 0 ? "_total" : "");
    fprintf(out, "# HELP %s %s\n# TYPE %s %s\n", family.name, info->meaning, family.name, type);
    return family;
}

static void label_print(FILE *out, char before, const char *name, const char *value) {
    fprintf(out, "%c%s=\"", before, name);
    for (; *value; value++) {
        if (strchr("\"\\\n", *value))
            fputc('\\', out);
        fputc(*value == '\n' ? 'n' : *value, out);
    }
    fputc('"', out);
}

static void sample_print(const Family *family, const char *suffix, Labels labels, CounterUnit unit,
                         uint64_t value) {
    fprintf(family->out, "%s%s", family->name, suffix);
    /* Not "namespace", which Kubernetes puts on every series. */
    if (labels.space)
        label_print(family->out, '{', "cache_namespace", labels.space);
    if (labels.name)
        label_print(family->out, labels.space ? ',' : '{', labels.name, labels.value);
    if (labels.space || labels.name)
        fputc('}', family->out);
    if (unit == UNIT_NS)
        fprintf(family->out, " %" PRIu64 ".%09" PRIu64 "\n", value / 1000000000,
                value % 1000000000);
    else
        fprintf(family->out, " %" PRIu64 "\n", value);
}

static void family_add(const Family *family, Labels labels, uint64_t value) {
    sample_print(family, "", labels, family->unit, value);
}

static void series_print(FILE *out, const CounterInfo *info, const char *type, uint64_t value) {
    Family family = family_begin(out, info, type);

    family_add(&family, (Labels){0}, value);
}

static Family counter_family_begin(FILE *out, Counter counter, const char *prefix,
                                   const char *remark) {
    const CounterInfo *info = &counter_table[counter], *first = info;
    char name[NAME_SIZE / 2], meaning[256];

    /* A meaning such as "... as they could not wait" continues an earlier one. */
    while (first > counter_table && strncmp(first->meaning, "...", 3) == 0)
        first--;
    snprintf(name, sizeof name, "%s%s", prefix, info->name);
    snprintf(meaning, sizeof meaning, "%s%s%s", first->meaning,
             first == info ? "" : info->meaning + 3, remark);
    return family_begin(out, &(CounterInfo){name, info->unit, meaning},
                        counter < COUNTER_FIRST_GAUGE ? "counter" : "gauge");
}

static void counters_print(const Pb__Statistics *statistics, FILE *out) {
    for (Counter counter = 0; counter < COUNTER_COUNT; counter++) {
        Family family = counter_family_begin(out, counter, "", "");
        for (size_t i = 0; i < statistics->n_spaces; i++)
            family_add(&family, (Labels){statistics->spaces[i]->space},
                       counters_get(statistics->spaces[i], counter));
    }
}

static void reasons_add(const Family *family, const char *space, Pb__Counter *const *reasons,
                        size_t count) {
    for (size_t i = 0; i < count; i++)
        family_add(family, (Labels){space, "reason", reasons[i]->name}, reasons[i]->value);
}

static void reasons_print(const Pb__Statistics *statistics, FILE *out) {
    static const CounterInfo uncached = {"uncached", UNIT_COUNT,
                                         "compiles that bypassed the cache"};
    static const CounterInfo unverified = {"unverified", UNIT_COUNT,
                                           "hits that --verify could not compare"};
    Pb__Counters *const *spaces = statistics->spaces;

    Family family = family_begin(out, &uncached, "counter");
    for (size_t i = 0; i < statistics->n_spaces; i++)
        reasons_add(&family, spaces[i]->space, spaces[i]->uncached, spaces[i]->n_uncached);
    family = family_begin(out, &unverified, "counter");
    for (size_t i = 0; i < statistics->n_spaces; i++)
        reasons_add(&family, spaces[i]->space, spaces[i]->unverified, spaces[i]->n_unverified);
}

static void compilers_print(const Pb__Statistics *statistics, FILE *out) {
    static const Member members[] = {
        {"compiler_hits", UNIT_COUNT, offsetof(Pb__Compiler, hits), "hits, by compiler"},
        {"compiler_misses", UNIT_COUNT, offsetof(Pb__Compiler, misses), "misses, by compiler"},
        {"compiler_saved", UNIT_NS, offsetof(Pb__Compiler, saved_ns), "time saved, by compiler"},
        {"compiler_compile", UNIT_NS, offsetof(Pb__Compiler, compile_ns),
         "time spent, by compiler"},
    };

    for (const Member *member = members; member < members + COUNT_OF(members); member++) {
        Family family = family_begin(
            out, &(CounterInfo){member->name, member->unit, member->meaning}, "counter");
        for (size_t i = 0; i < statistics->n_spaces; i++) {
            const Pb__Counters *space = statistics->spaces[i];
            for (size_t j = 0; j < space->n_compilers; j++)
                family_add(&family, (Labels){space->space, "compiler", space->compilers[j]->name},
                           member_read(member, space->compilers[j]));
        }
    }
}

static void histogram_print(const Family *family, const char *space,
                            const Pb__Histogram *histogram) {
    uint64_t total = 0;

    if (histogram->n_counts != histogram->n_bounds_ns + 1)
        return;
    for (size_t i = 0; i < histogram->n_counts; i++) {
        char bound[32] = "+Inf";
        if (i < histogram->n_bounds_ns)
            snprintf(bound, sizeof bound, "%g", (double)histogram->bounds_ns[i] / 1e9);
        total += histogram->counts[i];
        sample_print(family, "_bucket", (Labels){space, "le", bound}, UNIT_COUNT, total);
    }
    sample_print(family, "_sum", (Labels){space}, UNIT_NS, histogram->sum_ns);
    sample_print(family, "_count", (Labels){space}, UNIT_COUNT, total);
}

static void histograms_print(const Pb__Statistics *statistics, FILE *out) {
    for (HistogramKind kind = 0; kind < HISTOGRAM_COUNT; kind++) {
        char name[NAME_SIZE / 2], meaning[256];
        snprintf(name, sizeof name, "%s_duration", histogram_table[kind].name);
        snprintf(meaning, sizeof meaning, "the time %s", histogram_table[kind].meaning);

        Family family = family_begin(out, &(CounterInfo){name, UNIT_NS, meaning}, "histogram");
        for (size_t i = 0; i < statistics->n_spaces; i++) {
            const Pb__Counters *space = statistics->spaces[i];
            for (size_t j = 0; j < space->n_histograms; j++)
                if (strcmp(space->histograms[j]->name, histogram_table[kind].name) == 0)
                    histogram_print(&family, space->space, space->histograms[j]);
        }
    }
}

static void daemon_print(const Pb__Statistics *statistics, FILE *out) {
    enum {
        LIMIT_COUNT = 2
    }; /* the first, which anyone may know */
#define AT(member) UNIT_BYTES, offsetof(Pb__Statistics, member)
    static const Member members[] = {
        {"store_limit_bytes", AT(store_max_size), "store.max_size"},
        {"memory_limit_bytes", AT(memory_max_size), "memory.max_size"},
        {"store_file_bytes", AT(store_file_bytes), "the disk space that the store takes"},
        {"store_used_bytes", AT(store_used_bytes), "the part of the store's file that is in use"},
        {"disk_free_bytes", AT(disk_free_bytes), "the free space on the store's disk"},
        {"memory_used_bytes", AT(memory_used_bytes), "the size of all entries in memory"},
    };
#undef AT
    Family family =
        family_begin(out, &(CounterInfo){"build_info", UNIT_COUNT, "the version"}, "gauge");

    family_add(&family, (Labels){NULL, "version", statistics->version}, 1);
    series_print(out, &(CounterInfo){"start_time", UNIT_NS, "when the daemon started"}, "gauge",
                 statistics->started_ms * NS_PER_MS);
    series_print(out, &(CounterInfo){"stalls", UNIT_COUNT, "times that the daemon stalled"},
                 "counter", statistics->stalls);
    series_print(out, &(CounterInfo){"stalled", UNIT_NS, "the total length of the daemon's stalls"},
                 "counter", statistics->stalled_ms * NS_PER_MS);
    series_print(out,
                 &(CounterInfo){"disk_full", UNIT_COUNT,
                                "1 if the store's disk has no more than store.min_free left"},
                 "gauge", statistics->disk_is_full);
    for (const Member *member = members;
         member < members + (statistics->whole ? COUNT_OF(members) : LIMIT_COUNT); member++)
        series_print(out, &(CounterInfo){member->name, member->unit, member->meaning}, "gauge",
                     member_read(member, statistics));
}

static void fleet_print(const Pb__FleetState *fleet, bool whole, FILE *out) {
    const struct {
        CounterInfo info;
        const char *type;
        uint64_t value;
    } series[] = {
        {{"fleet_up", UNIT_COUNT, "0 while the daemon cannot use the fleet"}, "gauge", fleet->up},
        {{"fleet_outages", UNIT_COUNT, "times that the daemon lost the fleet"},
         "counter",
         fleet->outages},
        {{"fleet_refuses_writes", UNIT_COUNT, "1 while the fleet's engine refuses writes"},
         "gauge",
         text_is_set(fleet->write_refusal)},
        {{"fleet_secret_differs", UNIT_COUNT, "1 if other hosts use a different secret"},
         "gauge",
         fleet->secret_differs},
        /* The last two are only for administrators. */
        {{"fleet_requests", UNIT_COUNT, "requests to the engine"}, "counter", fleet->requests},
        {{"fleet_owing", UNIT_COUNT, "keys whose upload or removal has not reached the fleet yet"},
         "gauge",
         fleet->owing},
    };
    Family family =
        family_begin(out, &(CounterInfo){"fleet_info", UNIT_COUNT, "fleet.url"}, "gauge");

    family_add(&family, (Labels){NULL, "fleet", fleet->url}, 1);
    for (size_t i = 0; i < COUNT_OF(series) - (whole ? 0 : 2); i++)
        series_print(out, &series[i].info, series[i].type, series[i].value);
}

void file_metrics_print(const FileMetrics *metrics, FILE *out) {
    series_print(out, &(CounterInfo){"metrics_time", UNIT_NS, "when this file was written"},
                 "gauge", metrics->written_ms * NS_PER_MS);
    series_print(out, &(CounterInfo){"metrics_interval", UNIT_NS, "metrics.interval"}, "gauge",
                 metrics->interval_ms * NS_PER_MS);
    for (Counter counter = 0; counter < COUNTER_FIRST_GAUGE; counter++) {
        Family family = counter_family_begin(out, counter, "daemon_",
                                             "; in all namespaces, since the daemon started");
        family_add(&family, (Labels){0}, metrics->totals[counter]);
    }
}

void metrics_print(const Pb__Statistics *statistics, FILE *out) {
    daemon_print(statistics, out);
    if (statistics->fleet)
        fleet_print(statistics->fleet, statistics->whole, out);
    counters_print(statistics, out);
    reasons_print(statistics, out);
    compilers_print(statistics, out);
    histograms_print(statistics, out);
}
