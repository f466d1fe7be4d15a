#include "client/cli/format/format.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/quantity.h"
#include "base/text.h"
#include "proto/digest.h"

#define READABLE(...)                                                                              \
    __extension__({                                                                                \
        Readable made;                                                                             \
        snprintf(made.text, sizeof made.text, __VA_ARGS__);                                        \
        made;                                                                                      \
    })

Readable digest_readable(ProtobufCBinaryData digest) {
    Readable readable;

    hex_encode(readable.text, digest.data, MIN(digest.len, 6));
    return readable;
}

Readable count_readable(uint64_t count) {
    return READABLE("%" PRIu64, count);
}

Readable entries_readable(uint64_t count) {
    return READABLE("%" PRIu64 " %s", count, count == 1 ? "entry" : "entries");
}

Readable ns_readable(uint64_t ns) {
    return duration_readable(ns / NS_PER_MS);
}

Readable age_readable(uint64_t then_ms) {
    uint64_t now = calendar_ms();
    return duration_readable(now - MIN(now, then_ms));
}

Readable percent_readable(uint64_t part, uint64_t whole) {
    if (whole == 0)
        return READABLE("-");
    return READABLE("%d%%", (int)(100 * (double)MIN(part, whole) / (double)whole));
}

Readable compiler_readable(const Pb__Key *key) {
    char name[WORD_MAX + 1];
    Readable readable;

    key_compiler_name(key, name);
    text_copy_clean(readable.text, sizeof readable.text, *name ? name : "-");
    return readable;
}

FleetLine fleet_state_line(const Pb__FleetState *fleet) {
    FleetLine line;

    if (!fleet->up)
        snprintf(line.text, sizeof line.text, "down for %s: %s",
                 duration_readable(fleet->for_ms).text, fleet->cause);
    else if (*fleet->write_refusal)
        snprintf(line.text, sizeof line.text, "up, but it refuses writes: %s",
                 fleet->write_refusal);
    else
        snprintf(line.text, sizeof line.text, "%s for %s%s%s%s", fleet->joined ? "up" : "joining",
                 duration_readable(fleet->for_ms).text, fleet->read_only ? ", read-only" : "",
                 fleet->leases ? "" : ", without leases",
                 fleet->secret_differs ? ", but its secret differs from other hosts'" : "");
    return line;
}
