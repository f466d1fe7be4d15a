#include "client/cli/fleet.h"

#include <stdio.h>

#include "proto/units.h"

FleetLine fleet_state_line(const Pb__FleetState *fleet) {
    FleetLine line;

    if (!fleet->up)
        snprintf(line.text, sizeof line.text, "down for %s: %s",
                 duration_readable(fleet->for_ms).text, fleet->cause);
    else
        snprintf(line.text, sizeof line.text, "%s for %s%s%s", fleet->joined ? "up" : "joining",
                 duration_readable(fleet->for_ms).text, fleet->read_only ? ", read-only" : "",
                 fleet->leases ? "" : ", without leases");
    return line;
}
