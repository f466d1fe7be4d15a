#include "daemon/cache/gdsf.h"

#include <string.h>

#include "base/macros.h"

/* Bounds on the compile time, which is the client's word. `oncecache put` gives none. */
#define COMPILE_NS_MIN 1e6
#define COMPILE_NS_MAX (4 * 3600e9)
/* So that an entry that was once very popular still ages out. */
#define HITS_MAX 1000

/* A Priority holds the bits of a double. Positive doubles sort like their bits. */
Priority gdsf_priority(Priority clock, uint64_t hits, uint64_t compile_ns, uint64_t stored_bytes) {
    double cost = MIN(MAX((double)compile_ns, COMPILE_NS_MIN), COMPILE_NS_MAX), value;
    Priority priority;

    memcpy(&value, &clock, sizeof value);
    value += (double)(1 + MIN(hits, HITS_MAX)) * cost / (double)MAX(stored_bytes, 1);
    memcpy(&priority, &value, sizeof priority);
    return priority;
}
