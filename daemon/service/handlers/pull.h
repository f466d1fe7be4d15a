/* How a request waits for the fleet. */
#pragma once

#include "daemon/service/session.h"

/* Parks the open request, which `resume` then goes on with. False if the answer is there at once.
 */
typedef void FleetResume(Session *session);
bool session_ask_fleet(Session *session, FleetWaiter question, FleetResume *resume);

/* Has the namespace's name in the fleet looked up, so that later greetings and reports have it. */
void resolve_fleet_namespace(Service *service, NamespaceState *space_state);
