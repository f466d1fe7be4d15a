/*
 * Keeps metrics.file current, for node_exporter's textfile collector. The loop renders the text,
 * and the thread pool replaces the file. A write that fails is tried again at the next interval.
 *
 * A namespace's counters do not suit Prometheus's increase(). They first appear with a value above
 * zero, which it ignores, and after a crash they go back to their last saved value, which it takes
 * for a reset to zero. So the file also has totals for the daemon, which start at zero with the
 * process and only grow. Each write adds to them what each namespace has counted since the last.
 */
#pragma once

#include "base/arena.h"
#include "daemon/config/settings.h"
#include "daemon/store/summary.h"
#include "proto/prometheus.h"

typedef struct MetricsFile MetricsFile;
typedef struct SeenCounters SeenCounters;

/* Gives the figures to write. */
typedef Pb__Statistics *MetricsCollector(MetricsFile *metrics, const StoreSummary *summary,
                                         Arena *arena);

struct MetricsFile {
    const Settings *settings;
    Catalog *catalog;
    MetricsCollector *collect;
    uv_timer_t timer;
    bool failing; /* so that a run of failures is logged once */
    FileMetrics own;
    SeenCounters *seen; /* by namespace */

    /* One write at a time. The task owns the fields below it while `writing` is set. */
    bool writing;
    Task task;
    char path[PATH_MAX];
    char *text;
    size_t size;
};

/* Call it once the saved counters are loaded, and before any client is served. */
void metrics_file_open(MetricsFile *metrics, Catalog *catalog, const Settings *settings,
                       MetricsCollector *collect);
/* Call it after the settings have changed. */
void metrics_file_configure(MetricsFile *metrics);
void metrics_file_stop(MetricsFile *metrics);
/* Call it once no write is running. */
void metrics_file_close(MetricsFile *metrics);
