/* Cells in Redis, and word of their changes. The functions are those of EngineKind. */
#pragma once

#include "daemon/fleet/engines/redis/connection.h"

Status redis_cell_read(Engine *engine, const char *name, Cell *cell);
Status redis_cell_write(Engine *engine, const char *name, const void *data, size_t size,
                        const Version *expected, bool announce);
Status redis_cells_find(Engine *engine, const char *prefix, char names[2][ENGINE_NAME_SIZE]);
Status redis_cells_listen(Engine *engine, ChangeHandler *changed, void *context);

/* Fills a zeroed cell from its key's value, at the server's time `now`. */
Status redis_cell_decode(Cell *cell, const char *value, size_t size, uint64_t now);
