/* Takes a job's routine to the engine, or brings it from there. The last to write one wins. */
#pragma once

#include "daemon/cache/routines.h"
#include "daemon/fleet/fleet.h"
#include "fleet.pb-c.h"

typedef struct RoutineSync {
    IoJob io_job;
    Namespace space;
    uint8_t name[DIGEST_SIZE];
    HmacKeys hmac_keys;
    /* Written if it is set, and else read; it then stays NULL if there is none that is authentic.
     */
    Pb__Routine *routine;
} RoutineSync;

/* The caller has filled in all but `secrets` and the trip's work. */
void routine_sync_start(Fleet *fleet, RoutineSync *routine_sync);
