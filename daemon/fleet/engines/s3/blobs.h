/* Blobs in S3. The functions are those of EngineKind. */
#pragma once

#include "daemon/fleet/engines/s3/client.h"

Status s3_blob_put(Engine *engine, const char *name, uint64_t size, BlobSource *source,
                   void *context);
Status s3_blob_get(Engine *engine, const char *name, uint64_t size, BlobSink *sink, void *context);
Status s3_blob_remove(Engine *engine, const char *name, uint64_t size);
