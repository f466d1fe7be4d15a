#include "daemon/cache/gdsf.h"

#include <string.h>

#include "base/macros.h"

/* Clients state their own compile time. `oncecache put` states none. */
#define COMPILE_NS_MIN 1e6
#define COMPILE_NS_MAX (4 * 3600e9)
/* So that last year's favourite does not outlast all that came after it. */
#define HITS_MAX 1000

/* Positive doubles are in the order of their bits. */
Priority gdsf_priority(Priority clock, uint64_t hits, uint64_t compile_ns, uint64_t stored_bytes) {
    double cost = MIN(MAX((double)compile_ns, COMPILE_NS_MIN), COMPILE_NS_MAX), value;
    Priority priority;

    memcpy(&value, &clock, sizeof value);
    value += (double)(1 + MIN(hits, HITS_MAX)) * cost / (double)MAX(stored_bytes, 1);
    memcpy(&priority, &value, sizeof priority);
    return priority;
}
