/* What `run` makes of a job's counters: its closing line, and the verdicts of its checks. */
#pragma once

#include "activity.pb-c.h"
#include <stdbool.h>

#include "client/cli/format/time_saved.h"
#include "client/lib/job_state.h"

/* What the job's workers did without the daemon. */
typedef struct Fallbacks {
    uint64_t compiles, failed_publishes;
} Fallbacks;

/* Each argument may be NULL. */
Fallbacks summary_fallbacks(const JobState *state, const Pb__Counters *counters);

/*
 * The closing line. `cause_is_told` says that an earlier line has explained why workers did not use
 * the cache. The second function is for a daemon that gave no counters, because of `cause`.
 */
void summary_print(const Pb__Counters *counters, Fallbacks fallbacks, TimeSaved saved,
                   bool restarted, bool cause_is_told);
void summary_print_uncounted(Fallbacks fallbacks, bool had_daemon, const char *cause);

/* Tells a job that asked for dumps, but got hits, how to get the stored dumps. */
void summary_point_to_dumps(const Pb__Counters *counters);

/*
 * The verdicts of --require-hits and --verify. If false, each prints why. `counters` is NULL if
 * they do not cover the whole job, and `marked` says that a worker set that option's marker.
 */
bool summary_has_only_hits(const Pb__Counters *counters, Fallbacks fallbacks, bool marked,
                           bool allow_uncached);
bool summary_is_verified(const Pb__Counters *counters, bool marked);
