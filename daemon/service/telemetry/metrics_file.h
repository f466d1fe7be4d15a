/*
 * Keeps metrics.file current, for node_exporter's textfile collector. The loop renders the text,
 * and the thread pool replaces the file. A write that fails is tried again at the next interval.
 */
#pragma once

#include "base/arena.h"
#include "daemon/config/settings.h"
#include "daemon/store/summary.h"
#include "wire.pb-c.h"

typedef struct MetricsFile MetricsFile;

/* Gives the figures to write. */
typedef Pb__Statistics *MetricsCollector(MetricsFile *metrics, const StoreSummary *summary,
                                         Arena *arena);

struct MetricsFile {
    const Settings *settings;
    Catalog *catalog;
    MetricsCollector *collect;
    uv_timer_t timer;
    bool failing; /* so that a run of failures is logged once */

    /* One write at a time. The task owns the fields below it while `writing` is set. */
    bool writing;
    Task task;
    char path[PATH_MAX];
    char *text;
    size_t size;
};

void metrics_file_open(MetricsFile *metrics, Catalog *catalog, const Settings *settings,
                       MetricsCollector *collect);
/* Call it after the settings have changed. */
void metrics_file_configure(MetricsFile *metrics);
void metrics_file_stop(MetricsFile *metrics);
