/* The engine for Redis and Valkey. */
#pragma once

#include "daemon/fleet/engines/engine.h"

extern const EngineOps redis_ops;

/* Fills a zeroed cell from its key's value, at the server's time `now`. Exported for the fuzzer. */
Status redis_cell_decode(Cell *cell, const char *value, size_t size, uint64_t now);
