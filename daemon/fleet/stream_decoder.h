/*
 * Turns a stream of the store, as it arrives in pieces of any size, back into its parts. The bytes
 * are the engine's word; the sizes and digests that they must meet come from a sealed record.
 */
#pragma once

#include <zstd.h>


#include "daemon/store/lmdb/database.h"
#include "proto/digest.h"
#include "proto/parts.h"
#include "proto/payload.h"

typedef struct StreamDecoder {
    Parts parts;
    size_t part_index;    /* of the part that is being filled */
    uint64_t part_filled; /* of it */
    Payload *payload;
    Hasher *hasher;
    struct Pipeline *pipeline; /* to hashing and copying, which have all of the above until it finishes */
    ZSTD_DCtx *decompressor;
} StreamDecoder;

Status stream_decoder_begin(StreamDecoder *decoder, Parts parts);

/* Each gives DAMAGED where the stream is not those parts. */
Status stream_decoder_feed(StreamDecoder *decoder, const void *data, size_t size);
Status stream_decoder_finish(StreamDecoder *decoder, Payload **payload);

void stream_decoder_clear_cleanup(StreamDecoder *decoder);
