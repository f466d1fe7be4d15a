/* What `doctor` has found, printed as it comes or kept for JSON. */
#pragma once

#include "client/cli/format/json.h"

typedef enum Health {
    HEALTH_OK,
    HEALTH_SKIPPED,
    HEALTH_WARNING,
    HEALTH_PROBLEM,
} Health;

typedef struct Findings {
    json_t *list; /* NULL to print them */
    size_t problems;
} Findings;

/* `advice` says how to mend it, or is NULL. */
typedef struct Verdict {
    const char *check;
    Health health;
    const char *advice;
} Verdict;

void finding_add(Findings *findings, Verdict verdict, const char *format, ...) PRINTF_LIKE(3);
