/*
 * Turns a stream of the store, as it arrives in pieces of any size, back into its parts. The bytes
 * are the engine's word; the sizes and digests that they must meet come from a sealed record.
 */
#pragma once

#include <zstd.h>

#include "daemon/fleet/pipeline.h"
#include "daemon/store/lmdb/database.h"
#include "proto/digest.h"
#include "proto/parts.h"
#include "proto/payload.h"

typedef struct Unpacker {
    Parts parts;
    size_t number;  /* of the part that is being filled */
    uint64_t taken; /* of it */
    Payload *payload;
    Hasher *hasher;
    Conveyor *conveyor; /* to hashing and copying, which have all of the above until it finishes */
    ZSTD_DCtx *decompressor;
} Unpacker;

Status unpacker_begin(Unpacker *unpacker, Parts parts);

/* Each gives DAMAGED where the stream is not those parts. */
Status unpacker_feed(Unpacker *unpacker, const void *data, size_t size);
Status unpacker_finish(Unpacker *unpacker, Payload **payload);

void unpacker_clear_cleanup(Unpacker *unpacker);
