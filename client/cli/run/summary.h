/* What `run` makes of a job's counters: its closing line, and the verdict of --require-hits. */
#pragma once

#include "activity.pb-c.h"
#include <stdbool.h>

void summary_print(const Pb__Counters *counters, bool restarted);

/* Tells a job that asked for dumps, but got hits, how to get the stored dumps. */
void summary_point_to_dumps(const Pb__Counters *counters);

/* If false, it prints why. `marked` says that a worker set the miss marker. */
bool summary_has_only_hits(const Pb__Counters *counters, bool marked, bool allow_uncached);
