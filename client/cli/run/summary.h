/* What `run` makes of a job's counters: its closing line, and the verdict of --require-hits. */
#pragma once

#include "activity.pb-c.h"
#include <stdbool.h>

void summary_print(const Pb__Counters *counters, bool restarted);

/* For a job that asked for dumps, and loaded what it would have dumped. */
void summary_point_to_dumps(const Pb__Counters *counters);

/* Says why not. `marked` is the word of the workers themselves that they compiled. */
bool summary_has_only_hits(const Pb__Counters *counters, bool marked, bool allow_uncached);
