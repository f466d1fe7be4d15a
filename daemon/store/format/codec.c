#include "daemon/store/format/codec.h"

#include <assert.h>
#include <uv.h>
#include <zstd.h>

#include "daemon/runtime/allocate.h"
#include "proto/digest.h"
#include "proto/message.h"

/* zstd's default. Waiters have their hit before compression starts. */
#define COMPRESSION_LEVEL 3
/* Frames are hashed one at a time, so more threads would only wait for that. */
#define READERS_MAX 4
#define PACKED_SIZE_MAX ZSTD_COMPRESSBOUND(CODEC_FRAME_SIZE)

typedef struct Buffer {
    uint8_t *data;
    size_t capacity;
} Buffer;

struct Codec {
    ZSTD_CCtx *compressor;
    ZSTD_DCtx *decompressor;
    Buffer packed, plain;
};

Codec *codec_new(void) {
    return NEW(Codec);
}

void codec_free(Codec *codec) {
    ZSTD_freeCCtx(codec->compressor);
    ZSTD_freeDCtx(codec->decompressor);
    free(codec->packed.data);
    free(codec->plain.data);
    free(codec);
}

static Status buffer_fit(Buffer *buffer, size_t size) {
    if (size <= buffer->capacity)
        return ONCECACHE_OK;
    free(buffer->data);
    buffer->data = malloc(size);
    buffer->capacity = buffer->data ? size : 0;
    return buffer->data ? ONCECACHE_OK : error_no_memory();
}

static uint64_t frame_count(uint64_t size) {
    return size / CODEC_FRAME_SIZE + (size % CODEC_FRAME_SIZE > 0);
}

static size_t frame_plain_size(uint64_t size, size_t frame) {
    return MIN(size - frame * CODEC_FRAME_SIZE, CODEC_FRAME_SIZE);
}

static Status frame_compress(Codec *codec, const uint8_t *data, size_t size,
                             uint32_t *packed_size) {
    if (!codec->compressor && !(codec->compressor = ZSTD_createCCtx()))
        return error_no_memory();
    TRY(buffer_fit(&codec->packed, ZSTD_compressBound(size)));
    size_t result = ZSTD_compressCCtx(codec->compressor, codec->packed.data, codec->packed.capacity,
                                      data, size, COMPRESSION_LEVEL);
    if (ZSTD_isError(result))
        return error_set(ONCECACHE_E_STORE, "cannot compress: %s", ZSTD_getErrorName(result));
    *packed_size = (uint32_t)result;
    return ONCECACHE_OK;
}

Status codec_write(Codec *codec, StreamWriter *stream, const uint8_t *data, size_t size,
                   Pb__Extent **out) {
    AUTO(message_free) Pb__Extent *extent = NEW(Pb__Extent);

    pb__extent__init(extent);
    extent->offset = stream->size;
    extent->n_frame_sizes = frame_count(size);
    extent->frame_sizes = allocate(extent->n_frame_sizes, sizeof *extent->frame_sizes);
    for (size_t i = 0; i < extent->n_frame_sizes; i++) {
        TRY(frame_compress(codec, data + i * CODEC_FRAME_SIZE, frame_plain_size(size, i),
                           &extent->frame_sizes[i]));
        TRY(stream_write(stream, codec->packed.data, extent->frame_sizes[i]));
    }
    *out = take(extent);
    return ONCECACHE_OK;
}

/* The output is capped at the size that the record states, whatever the frame claims. */
static Status frame_decompress(Codec *codec, size_t packed_size, size_t plain_size) {
    if (!codec->decompressor && !(codec->decompressor = ZSTD_createDCtx()))
        return error_no_memory();
    TRY(buffer_fit(&codec->plain, plain_size));
    size_t result = ZSTD_decompressDCtx(codec->decompressor, codec->plain.data, plain_size,
                                        codec->packed.data, packed_size);
    if (result != plain_size)
        return error_set(STATUS_DAMAGED, "a frame does not decompress");
    return ONCECACHE_OK;
}

/* The state that the threads reading one part share. */
typedef struct Reading {
    Database *database;
    StreamId id;
    const Pb__Part *part;
    const Pb__Extent *extent;
    const Payload *payload;
    size_t start; /* of the part in the payload */
    Hasher *hasher;

    pthread_mutex_t lock;
    pthread_cond_t turn_changed;
    size_t taken, hashed; /* frames */
    uint64_t offset;      /* in the stream, of the next frame to be taken */
    Failure failure;
} Reading;

static Status frame_unpack(Codec *codec, const Reading *reading, size_t frame, uint64_t offset) {
    size_t packed_size = reading->extent->frame_sizes[frame];
    size_t plain_size = frame_plain_size(reading->part->size, frame);

    if (packed_size > PACKED_SIZE_MAX)
        return error_set(STATUS_DAMAGED, "the part '%s' has an oversized frame",
                         reading->part->name);
    TRY(buffer_fit(&codec->packed, packed_size));
    TRY(stream_read(reading->database, reading->id, offset, codec->packed.data, packed_size));
    TRY(frame_decompress(codec, packed_size, plain_size));
    if (!reading->payload)
        return ONCECACHE_OK;
    return payload_write(reading->payload, reading->start + frame * CODEC_FRAME_SIZE,
                         codec->plain.data, plain_size);
}

static Status frame_hash(const Codec *codec, Reading *reading, size_t frame) {
    pthread_mutex_lock(&reading->lock);
    while (reading->hashed != frame)
        pthread_cond_wait(&reading->turn_changed, &reading->lock);
    pthread_mutex_unlock(&reading->lock);
    return hasher_add(reading->hasher, codec->plain.data,
                      frame_plain_size(reading->part->size, frame));
}

static void frames_read(Codec *codec, Reading *reading) {
    pthread_mutex_lock(&reading->lock);
    while (reading->taken < reading->extent->n_frame_sizes && reading->failure.status >= 0) {
        size_t frame = reading->taken++;
        uint64_t offset = reading->offset;
        reading->offset += reading->extent->frame_sizes[frame];
        pthread_mutex_unlock(&reading->lock);

        Status status = frame_unpack(codec, reading, frame, offset);
        if (status >= 0)
            status = frame_hash(codec, reading, frame);

        pthread_mutex_lock(&reading->lock);
        /* A frame that failed takes its turn too, so that those after it get theirs. */
        while (reading->hashed != frame)
            pthread_cond_wait(&reading->turn_changed, &reading->lock);
        if (reading->failure.status >= 0)
            failure_keep(&reading->failure, status);
        reading->hashed++;
        pthread_cond_broadcast(&reading->turn_changed);
    }
    pthread_mutex_unlock(&reading->lock);
}

static void *helper_main(void *reading) {
    AUTO(codec_free) Codec *codec = codec_new();

    frames_read(codec, reading);
    return NULL;
}

static Status frames_read_together(Codec *codec, Reading *reading) {
    size_t frames = reading->extent->n_frame_sizes, started = 0;
    size_t readers = frames > 1 ? MIN(MIN(frames, READERS_MAX), uv_available_parallelism()) : 1;
    pthread_t helpers[READERS_MAX];

    while (started + 1 < readers &&
           pthread_create(&helpers[started], NULL, helper_main, reading) == 0)
        started++;
    frames_read(codec, reading);
    while (started > 0)
        pthread_join(helpers[--started], NULL);
    return failure_raise(&reading->failure);
}

Status codec_read(Codec *codec, Database *database, StreamId id, const Pb__Part *part,
                  const Pb__Extent *extent, Payload *payload) {
    AUTO(hasher_free) Hasher *hasher = NULL;
    uint8_t digest[DIGEST_SIZE];

    if (extent->n_frame_sizes != frame_count(part->size))
        return error_set(STATUS_DAMAGED, "the part '%s' has too few or many frames", part->name);
    TRY(hasher_new(&hasher));
    if (payload)
        TRY(payload_extend(payload, part->size));

    Reading reading = {
        .database = database,
        .id = id,
        .part = part,
        .extent = extent,
        .payload = payload,
        .start = payload ? payload->size - part->size : 0,
        .hasher = hasher,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .turn_changed = PTHREAD_COND_INITIALIZER,
        .offset = extent->offset,
    };
    TRY(frames_read_together(codec, &reading));
    assert(reading.hashed == extent->n_frame_sizes);
    TRY(hasher_finish(hasher, digest));
    if (!bytes_equal(part->sha256, bytes_view(digest, sizeof digest)))
        return error_set(STATUS_DAMAGED, "the part '%s' fails its digest", part->name);
    return ONCECACHE_OK;
}
