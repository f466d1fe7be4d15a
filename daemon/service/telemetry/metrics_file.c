#include "daemon/service/telemetry/metrics_file.h"

#include <string.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "daemon/runtime/log.h"
#include "proto/prometheus.h"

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
    metrics_print(metrics->collect(metrics, summary, &arena), out);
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
    *metrics = (MetricsFile){.settings = settings, .catalog = catalog, .collect = collect};
    uv_timer_init(catalog->loop, &metrics->timer);
    metrics_file_configure(metrics);
}

void metrics_file_stop(MetricsFile *metrics) {
    uv_close((uv_handle_t *)&metrics->timer, NULL);
}
