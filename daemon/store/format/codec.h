/*
 * A part in a stream: a run of independent zstd frames, so that memory stays bounded and threads
 * can share the work. Nothing is handed out that fails the part's digest.
 */
#pragma once

#include "daemon/store/format/streams.h"
#include "proto/payload.h"
#include "store.pb-c.h"

/* What each frame but the last holds. Part of the store's format. */
#define CODEC_FRAME_SIZE (4 * MIB)

/* zstd's state and buffers, for one thread. */
typedef struct Codec Codec;

Codec *codec_new(void);
void codec_free(Codec *codec);
DEFINE_CLEANUP(Codec *, codec_free)

/* Gives an extent for message_free(). */
Status codec_write(Codec *codec, StreamWriter *stream, const uint8_t *data, size_t size,
                   Pb__Extent **extent);

/* Appends the part to `payload` or, if that is NULL, only checks it. */
Status codec_read(Codec *codec, Database *database, StreamId id, const Pb__Part *part,
                  const Pb__Extent *extent, Payload *payload);
