/* Suspends a session's open request while the fleet is asked for the request's key. */
#pragma once

#include "daemon/fleet/replicator.h"
#include "daemon/service/session.h"

typedef void FleetResume(Session *session);

/* Part of the handler's state. */
typedef struct FleetWait {
    /* Why the fleet gave no entry. NULL before the fleet is asked, and after an entry has come. */
    const char *answer;

    FleetWaiter waiter;
    Session *session;
    FleetResume *resume;
} FleetWait;

/*
 * Returns true if `resume` will be called with the answer in place, unless the client has gone by
 * then. Returns false if the answer is there already, as it is without a fleet.
 */
bool fleet_wait_start(FleetWait *wait, Session *session, FleetWaiter question, FleetResume *resume);
