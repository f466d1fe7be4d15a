/*
 * Reads or writes a job's routine, the list of keys to prefetch, in the engine. The last host to
 * write one wins.
 */
#pragma once

#include "daemon/cache/routines.h"
#include "daemon/fleet/fleet.h"
#include "fleet.pb-c.h"

typedef struct RoutineSync {
    IoJob io_job;
    Namespace space;
    uint8_t name[DIGEST_SIZE];
    HmacKeys hmac_keys;
    /*
     * If it is set, the job writes it. Otherwise the job reads into it, and leaves it NULL if the
     * engine has none with a valid signature.
     */
    Pb__Routine *routine;
} RoutineSync;

/* The caller has filled in everything but `hmac_keys` and `io_job.work`. */
void routine_sync_start(Fleet *fleet, RoutineSync *routine_sync);
