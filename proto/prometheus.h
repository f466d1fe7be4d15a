/* Prometheus text, for both `oncecache stats --prometheus` and the daemon's metrics.file. */
#pragma once

#include <stdio.h>

#include "proto/counters.h"
#include "wire.pb-c.h"

void metrics_print(const Pb__Statistics *statistics, FILE *out);

/* The series that only metrics.file has. */
typedef struct FileMetrics {
    uint64_t written_ms, interval_ms;
    uint64_t totals[COUNTER_FIRST_GAUGE]; /* of all namespaces, since the daemon started */
} FileMetrics;

void file_metrics_print(const FileMetrics *metrics, FILE *out);
