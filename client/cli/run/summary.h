/* What `run` makes of a job's counters: its closing line, and the verdicts of its checks. */
#pragma once

#include "activity.pb-c.h"
#include <stdbool.h>

void summary_print(const Pb__Counters *counters, bool restarted);

/* Tells a job that asked for dumps, but got hits, how to get the stored dumps. */
void summary_point_to_dumps(const Pb__Counters *counters);

/*
 * The verdicts of --require-hits and --verify. If false, each prints why. `counters` is NULL if
 * they do not cover the whole job, and `marked` says that a worker set that option's marker.
 */
bool summary_has_only_hits(const Pb__Counters *counters, bool marked, bool allow_uncached);
bool summary_is_verified(const Pb__Counters *counters, bool marked);
