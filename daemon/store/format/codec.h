/*
 * Compresses a part into a stream, and reads it back. A part is a sequence of independent zstd
 * frames, so memory use is bounded and up to four threads can decompress one part.
 *
 * Each thread takes the next frame, decompresses it, and then waits for its turn to hash it. The
 * first error stops all threads. A bad frame or a wrong digest gives DAMAGED.
 */
#pragma once

#include "daemon/store/format/streams.h"
#include "proto/payload.h"
#include "store.pb-c.h"

/* The uncompressed size of every frame but the last. Part of the store's format. */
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
