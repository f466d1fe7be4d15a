/*
 * Turns a compressed stream, which arrives in pieces of any size, back into its parts. The bytes
 * come from the engine and are not trusted. The sizes and digests that they must match come from a
 * signed record.
 */
#pragma once

#include <zstd.h>

#include "daemon/runtime/memory_claim.h"
#include "daemon/store/lmdb/database.h"
#include "proto/digest.h"
#include "proto/parts.h"
#include "proto/payload.h"

typedef struct StreamDecoder {
    Parts parts;
    size_t part_index;    /* the part that is being filled */
    uint64_t part_filled; /* its bytes so far */
    Payload *payload;
    Hasher *hasher;
    /* Its thread owns the fields above until it has finished. */
    struct Pipeline *pipeline;
    ZSTD_DCtx *decompressor;
    MemoryClaim claim;
} StreamDecoder;

Status stream_decoder_begin(StreamDecoder *decoder, Parts parts);

/* Each fails with DAMAGED if the stream does not decode to exactly those parts. */
Status stream_decoder_feed(StreamDecoder *decoder, const void *data, size_t size);
Status stream_decoder_finish(StreamDecoder *decoder, Payload **payload);

void stream_decoder_clear_cleanup(StreamDecoder *decoder);
