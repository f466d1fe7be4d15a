/* The engine for Redis and Valkey. */
#pragma once

#include "daemon/fleet/engines/engine.h"

extern const EngineKind redis_kind;

Status redis_cell_decode(Cell *cell, const char *value, size_t size, uint64_t now);
