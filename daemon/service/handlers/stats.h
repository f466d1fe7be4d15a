/* The counters of namespaces and the state of the daemon, as one message. */
#pragma once

#include "daemon/service/session.h"

/* Of every namespace. It borrows from the service. */
Status statistics_of_all(Service *service, Scratch *scratch, Pb__Statistics **statistics);
