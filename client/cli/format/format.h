/* Short texts for tables and sentences. */
#pragma once

#include "base/error.h"
#include "base/quantity.h"
#include "entry.pb-c.h"
#include "wire.pb-c.h"

/* The first 12 digits, which are enough to compare by eye and to type. */
Readable digest_readable(ProtobufCBinaryData digest);
Readable count_readable(uint64_t count);
/* "1 entry", "2 entries". */
Readable entries_readable(uint64_t count);
Readable ns_readable(uint64_t ns);
/* How long ago that calendar time was. */
Readable age_readable(uint64_t then_ms);
/* "87%", or "-" if `whole` is 0. Rounds down, so that 100% means all. */
Readable percent_readable(uint64_t part, uint64_t whole);
/* The first word of the key's compiler, or "-". */
Readable compiler_readable(const Pb__Key *key);

typedef struct FleetLine {
    char text[2 * ERROR_MESSAGE_SIZE];
} FleetLine;

/* "up for 3 min, read-only", or "down for 5 s: <cause>". */
FleetLine fleet_state_line(const Pb__FleetState *fleet);
