#include "client/cli/format/fleet_state.h"

#include <stdio.h>

#include "base/quantity.h"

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
