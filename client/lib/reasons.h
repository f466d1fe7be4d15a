/* What each reason for not caching means, and the way out, for messages, `stats` and `explain`. */
#pragma once

#include "activity.pb-c.h"
#include <stdbool.h>

#include "proto/bounds.h"

typedef struct ReasonText {
    char text[REMARK_MAX + 384];
} ReasonText;

/* "jit_step is not cached (jax.pgle), and took 12.3 s to compile." */
ReasonText uncached_describe(const Pb__UncachedProgram *program);

/* Sentences: the cause, which is `detail` unless that is empty, and then the way out. */
ReasonText reason_describe(const char *reason, const char *detail);

/* A sentence: `detail`, or if that is empty what the reason means. Empty if neither is known. */
ReasonText reason_cause(const char *reason, const char *detail);
/* NULL for a reason that this version does not know. */
const char *reason_way_out(const char *reason);

/* False if the next run of the same job will not meet the reason again. */
bool reason_recurs(const char *reason);

/* Whether only torch's tracing is repeated for this reason, and the graphs are still loaded. */
bool reason_is_about_tracing(const char *reason);
