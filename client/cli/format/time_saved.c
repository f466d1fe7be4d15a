#include "client/cli/format/time_saved.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "client/cli/format/format.h"
#include "proto/counters.h"

void time_saved_add(TimeSaved *saved, const Pb__Counters *counters) {
    saved->known = counters_find(counters, COUNTER_JOB_SAVED_NS) != NULL;
    saved->clock_ns += (int64_t)(counters_get(counters, COUNTER_JOB_SAVED_NS) -
                                 counters_get(counters, COUNTER_JOB_LOST_NS));
    saved->cpu_ns +=
        (int64_t)(counters_get(counters, COUNTER_SPARED_NS) - counters->spared_debt_ns);
}

SavedText signed_ns_readable(bool known, int64_t ns) {
    SavedText out = {"-"};

    if (known)
        snprintf(out.text, sizeof out.text, "%s%s", ns <= -(int64_t)NS_PER_MS ? "-" : "",
                 ns_readable((uint64_t)llabs(ns)).text);
    return out;
}

SavedText time_saved_describe(TimeSaved saved) {
    SavedText out;

    snprintf(out.text, sizeof out.text, "about %s %s, with %s %s CPU time",
             ns_readable((uint64_t)llabs(saved.clock_ns)).text,
             saved.clock_ns < 0 ? "slower" : "faster",
             ns_readable((uint64_t)llabs(saved.cpu_ns)).text, saved.cpu_ns < 0 ? "more" : "less");
    return out;
}
