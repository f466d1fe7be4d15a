/* Picks the engine that fleet.url asks for. A new engine needs a row in the table in registry.c. */
#pragma once

#include "daemon/fleet/engines/engine.h"

/* Checks the settings, which must outlive the engine. Does not connect. */
Status engine_open(Engine *engine, const FleetSettings *settings);
void engine_close(Engine *engine);
