/* The rules for a list of parts: their names, their sizes, and where they lie in a payload. */
#pragma once

#include "base/error.h"
#include "entry.pb-c.h"

typedef struct Parts {
    Pb__Part **items;
    size_t count;
} Parts;

/* The `parts` of any message that has them. */
#define PARTS_OF(message) ((Parts){(message)->parts, (message)->n_parts})

static inline bool part_is_present(const Pb__Part *part) {
    return part->presence == PB__PART__PRESENCE__PRESENT;
}

static inline const char *part_state(const Pb__Part *part) {
    if (part_is_present(part))
        return "present";
    return part->presence == PB__PART__PRESENCE__LEFT_OUT ? "left_out" : "evicted";
}

/* When the entry reached this host, by this host's clock. */
static inline uint64_t entry_here_ms(const Pb__Entry *entry) {
    return entry->arrived_ms ? entry->arrived_ms : entry->published_ms;
}

/* A name must be safe to use as a path below some folder. */
Status part_name_check(const char *name);

const Pb__Part *parts_find(Parts parts, const char *name);

/* The size of the parts that are present. */
uint64_t parts_size(Parts parts);

/* Present parts lie in order, each at the next aligned offset, and fill the payload. */
Status parts_check_layout(Parts parts, uint64_t payload_size);

/* Each checks all the rules for a publish: names, count, sizes and layout. */
Status parts_check_required(Parts parts, uint64_t payload_size);
Status parts_check_attached(Parts parts, uint64_t payload_size);
