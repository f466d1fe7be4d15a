/* Cells in S3. The functions are those of EngineKind. */
#pragma once

#include "daemon/fleet/engines/s3/client.h"

Status s3_cell_read(Engine *engine, const char *name, Cell *cell);
Status s3_cell_write(Engine *engine, const char *name, const void *data, size_t size,
                     const Version *expected, bool announce);
Status s3_cells_find(Engine *engine, const char *prefix, char names[2][ENGINE_NAME_SIZE]);
