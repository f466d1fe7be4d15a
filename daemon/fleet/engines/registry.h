#pragma once

#include "daemon/fleet/engines/engine.h"

/* Picks the kind by the scheme of fleet.url, and opens the site. `settings` must outlive it. */
Status engine_site_open(EngineSite *site, const FleetSettings *settings);
void engine_site_close(EngineSite *site);
