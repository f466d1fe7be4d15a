/* Keeps metrics.file current, for node_exporter's textfile collector. */
#pragma once

#include "daemon/runtime/task.h"

struct Service;

typedef struct MetricsFile {
    struct Service *service;
    uv_timer_t timer;
    bool writing, failing;
} MetricsFile;

void metrics_file_open(MetricsFile *metrics, struct Service *service);
/* After the settings have changed. */
void metrics_file_configure(MetricsFile *metrics);
void metrics_file_stop(MetricsFile *metrics);
