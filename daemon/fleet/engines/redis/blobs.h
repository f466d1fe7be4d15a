/* Blobs in Redis. The functions are those of EngineKind. */
#pragma once

#include "daemon/fleet/engines/redis/connection.h"

Status redis_blob_put(Engine *engine, const char *name, uint64_t size, BlobSource *source,
                      void *context);
Status redis_blob_get(Engine *engine, const char *name, uint64_t size, BlobSink *sink,
                      void *context);
Status redis_blob_remove(Engine *engine, const char *name, uint64_t size);
