/* The time that the cache has saved, as `run`, `stats` and `top` word it. */
#pragma once

#include "activity.pb-c.h"
#include <stdbool.h>

typedef struct TimeSaved {
    bool known; /* false for a daemon of an earlier version */
    int64_t clock_ns, cpu_ns;
} TimeSaved;

/* Adds what the counters say. */
void time_saved_add(TimeSaved *saved, const Pb__Counters *counters);

typedef struct SavedText {
    char text[128];
} SavedText;

/* "2.1 s", "-300 ms", or "-" if it is not known. */
SavedText signed_ns_readable(bool known, int64_t ns);

/* "about 33.0 s faster, with 46.1 s less CPU time". */
SavedText time_saved_describe(TimeSaved saved);
