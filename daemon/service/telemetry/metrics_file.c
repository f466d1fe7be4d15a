#include "daemon/service/telemetry/metrics_file.h"

#include <string.h>
#include <sys/stat.h>
#include <uthash.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "daemon/runtime/allocate.h"
#include "daemon/runtime/log.h"

/* A namespace's counters, as of the last write. */
struct SeenCounters {
    Namespace space;
    uint64_t since_ms; /* changes with `stats --zero` */
    uint64_t values[COUNTER_FIRST_GAUGE];
    UT_hash_handle hh;
};

static void totals_add(MetricsFile *metrics, const Pb__Counters *counters) {
    SeenCounters *seen;

    HASH_FIND_STR(metrics->seen, counters->space, seen);
    if (!seen) {
        seen = NEW(SeenCounters);
        snprintf(seen->space.name, sizeof seen->space.name, "%s", counters->space);
        HASH_ADD_STR(metrics->seen, space.name, seen);
    }
    if (seen->since_ms != counters->since_ms)
        memset(seen->values, 0, sizeof seen->values);
    seen->since_ms = counters->since_ms;
    for (Counter counter = 0; counter < COUNTER_FIRST_GAUGE; counter++) {
        uint64_t value = counters_get(counters, counter);
        metrics->own.totals[counter] += value - MIN(value, seen->values[counter]);
        seen->values[counter] = value;
    }
}

static const Pb__Statistics *metrics_update(MetricsFile *metrics, const StoreSummary *summary,
                                            Arena *arena) {
    const Pb__Statistics *statistics = metrics->collect(metrics, summary, arena);

    for (size_t i = 0; i < statistics->n_spaces; i++)
        totals_add(metrics, statistics->spaces[i]);
    metrics->own.written_ms = calendar_ms();
    metrics->own.interval_ms = metrics->settings->metrics_interval_ms;
    return statistics;
}

static Status write_work(Task *task) {
    const MetricsFile *metrics = CONTAINER_OF(task, MetricsFile, task);
    AUTO(replacement_abandon) Replacement file = {.fd = -1};

    TRY(replacement_begin(&file, metrics->path, 0644));
    /* The collector runs as another user, and must be able to read it whatever our umask is. */
    if (fchmod(file.fd, 0644) < 0 || !file_write_at(file.fd, metrics->text, metrics->size, 0))
        return error_from_errno("cannot write %s", metrics->path);
    return replacement_commit(&file);
}

static void write_done(Task *task, Status status) {
    MetricsFile *metrics = CONTAINER_OF(task, MetricsFile, task);

    if (status < 0 && !metrics->failing)
        log_warning("metrics.file: %s", error_message());
    metrics->failing = status < 0;
    metrics->writing = false;
    free(take(metrics->text));
}

static Status metrics_render(MetricsFile *metrics, const StoreSummary *summary) {
    AUTO(arena_clear) Arena arena = {0};
    FILE *out = open_memstream(&metrics->text, &metrics->size);

    if (!out)
        return error_no_memory();
    metrics_print(metrics_update(metrics, summary, &arena), out);
    file_metrics_print(&metrics->own, out);
    return fclose(out) == 0 ? ONCECACHE_OK : error_no_memory();
}

static void on_summary(void *context, Status status, const StoreSummary *summary) {
    MetricsFile *metrics = context;

    if (status >= 0)
        status = metrics_render(metrics, summary);
    if (status < 0)
        write_done(&metrics->task, status);
    else
        task_start(&metrics->task, metrics->catalog->loop, NULL, 0, write_work, write_done);
}

static void on_timer(uv_timer_t *timer) {
    MetricsFile *metrics = CONTAINER_OF(timer, MetricsFile, timer);

    if (metrics->writing)
        return;
    memcpy(metrics->path, metrics->settings->metrics_file, PATH_MAX);
    metrics->writing = true;
    summary_start(metrics->catalog, on_summary, metrics);
}

void metrics_file_configure(MetricsFile *metrics) {
    const Settings *settings = metrics->settings;

    metrics->failing = false;
    uv_timer_stop(&metrics->timer);
    if (*settings->metrics_file)
        uv_timer_start(&metrics->timer, on_timer, 0, settings->metrics_interval_ms);
}

void metrics_file_open(MetricsFile *metrics, Catalog *catalog, const Settings *settings,
                       MetricsCollector *collect) {
    AUTO(arena_clear) Arena arena = {0};

    *metrics = (MetricsFile){.settings = settings, .catalog = catalog, .collect = collect};
    /* What earlier daemons counted is seen, and not added. */
    metrics_update(metrics, &(StoreSummary){0}, &arena);
    memset(metrics->own.totals, 0, sizeof metrics->own.totals);
    uv_timer_init(catalog->loop, &metrics->timer);
    metrics_file_configure(metrics);
}

void metrics_file_stop(MetricsFile *metrics) {
    uv_close((uv_handle_t *)&metrics->timer, NULL);
}

void metrics_file_close(MetricsFile *metrics) {
    SeenCounters *seen, *next;

    HASH_ITER (hh, metrics->seen, seen, next) {
        HASH_DELETE(hh, metrics->seen, seen);
        free(seen);
    }
}
