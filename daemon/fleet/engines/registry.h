/* Picks the engine that fleet.url asks for. A new engine needs a row in the table in registry.c. */
#pragma once

#include "daemon/fleet/engines/engine.h"

/* Checks the settings, which must outlive the engine. Does not connect. */
Status engine_site_open(EngineSite *site, const FleetSettings *settings);
void engine_site_close(EngineSite *site);
