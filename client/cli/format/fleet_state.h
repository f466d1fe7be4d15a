/* The fleet, in the words that `stats`, `top` and `doctor` share. */
#pragma once

#include "base/error.h"
#include "wire.pb-c.h"

typedef struct FleetLine {
    char text[2 * ERROR_MESSAGE_SIZE];
} FleetLine;

/* "up for 3 min, read-only", or "down for 5 s: <cause>". */
FleetLine fleet_state_line(const Pb__FleetState *fleet);
