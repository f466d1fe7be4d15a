/* The store's sizes and each namespace's totals, for statistics. */
#pragma once

#include "base/vector.h"
#include "daemon/store/catalog.h"

typedef struct SpaceSummary {
    Namespace space;
    Totals totals; /* with the catalog's unsaved entries in place of the records that they hide */
} SpaceSummary;

typedef struct StoreSummary {
    DiskUse disk;
    uint64_t used_bytes; /* of the file */
    Vector spaces;       /* of SpaceSummary */
} StoreSummary;

/* Runs on the loop, and borrows `summary`. */
typedef void SummaryDone(void *context, Status status, const StoreSummary *summary);

/* Reads the summary on the thread pool. */
void summary_start(Catalog *catalog, SummaryDone *done, void *context);

/* Sets the gauges for the namespace's entries, bytes and pending writes. */
void summary_gauges(const StoreSummary *summary, const Catalog *catalog, const Namespace *space,
                    uint64_t counters[COUNTER_COUNT]);
