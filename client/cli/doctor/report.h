/* What `doctor` has found, printed as it comes or kept for JSON. */
#pragma once

#include "client/cli/format/json.h"

typedef enum Health {
    HEALTH_OK,
    HEALTH_SKIPPED,
    HEALTH_WARNING,
    HEALTH_PROBLEM,
} Health;

typedef struct Report {
    json_t *list; /* NULL to print them */
    size_t problems;
} Report;

/* `advice` says how to fix it, or is NULL. */
typedef struct Finding {
    const char *check;
    Health health;
    const char *advice;
} Finding;

void report_add(Report *report, Finding finding, const char *format, ...) PRINTF_LIKE(3);
