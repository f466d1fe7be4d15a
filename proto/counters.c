#include "proto/counters.h"

#include <string.h>

const CounterInfo counter_table[COUNTER_COUNT] = {
#define X(constant, name, unit, meaning) {name, unit, meaning},
    COUNTERS(X)
#undef X
};

const CounterInfo histogram_table[HISTOGRAM_COUNT] = {
#define X(constant, name, meaning) {name, UNIT_NS, meaning},
    HISTOGRAMS(X)
#undef X
};

const Pb__Counter *counters_find(const Pb__Counters *counters, Counter counter) {
    for (size_t i = 0; i < counters->n_counters; i++)
        if (strcmp(counters->counters[i]->name, counter_table[counter].name) == 0)
            return counters->counters[i];
    return NULL;
}

uint64_t counters_get(const Pb__Counters *counters, Counter counter) {
    const Pb__Counter *found = counters_find(counters, counter);
    return found ? found->value : 0;
}
