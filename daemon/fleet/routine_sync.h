/* Takes a job's routine to the engine, or brings it from there. The last to write one wins. */
#pragma once

#include "daemon/cache/routines.h"
#include "daemon/fleet/fleet.h"
#include "fleet.pb-c.h"

typedef struct RoutineTrip {
    Trip trip;
    Namespace space;
    uint8_t name[DIGEST_SIZE];
    Secrets secrets;
    /* Written if it is set, and else read; it then stays NULL if there is none that is authentic.
     */
    Pb__Routine *routine;
} RoutineTrip;

/* The caller has filled in all but `secrets` and the trip's work. */
void routine_trip_send(Fleet *fleet, RoutineTrip *trip);
