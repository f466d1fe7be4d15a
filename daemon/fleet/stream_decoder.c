/*
 * Decoding has two stages. The caller's thread decompresses into a ring of buffers. The second
 * stage hashes each buffer, appends it to the payload, and checks each part's digest as the part
 * fills. For a large stream the second stage has its own thread, so the two overlap, and its errors
 * reach the caller a few buffers late. No payload is returned until every part has been checked.
 */
#include "daemon/fleet/stream_decoder.h"

#include <assert.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/files.h"
#include "daemon/store/format/codec.h"
#include "proto/message.h"

/* ---- Handing buffers to a second thread ---- */

#define BUFFERS 4
/* Small enough to stay in the CPU's cache between the two stages. */
#define PIPELINE_BUFFER_SIZE (512 * KIB)

typedef struct Pipeline Pipeline;

struct Pipeline {
    FileSink *sink;
    void *context;
    bool threaded;
    pthread_t thread;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    size_t sent, done, sizes[BUFFERS];
    bool finishing;
    Failure failure;
    uint8_t buffers[][PIPELINE_BUFFER_SIZE];
};

static void *pipeline_main(void *context) {
    Pipeline *pipeline = context;

    pthread_mutex_lock(&pipeline->lock);
    while (pipeline->failure.status >= 0 &&
           (pipeline->done < pipeline->sent || !pipeline->finishing)) {
        size_t number = pipeline->done % BUFFERS;
        if (pipeline->done == pipeline->sent) {
            pthread_cond_wait(&pipeline->changed, &pipeline->lock);
            continue;
        }
        pthread_mutex_unlock(&pipeline->lock);
        Status status =
            pipeline->sink(pipeline->context, pipeline->buffers[number], pipeline->sizes[number]);
        pthread_mutex_lock(&pipeline->lock);
        failure_keep(&pipeline->failure, status);
        pipeline->done++;
        pthread_cond_signal(&pipeline->changed);
    }
    pthread_mutex_unlock(&pipeline->lock);
    return NULL;
}

/* Without `threaded`, or if no thread can start, `sink` runs inside pipeline_send(). */
static Status pipeline_new(bool threaded, FileSink *sink, void *context, Pipeline **out) {
    Pipeline *pipeline = *out =
        malloc(sizeof *pipeline + (threaded ? BUFFERS : 1) * PIPELINE_BUFFER_SIZE);

    if (!pipeline)
        return error_no_memory();
    *pipeline = (Pipeline){.sink = sink,
                           .context = context,
                           .lock = PTHREAD_MUTEX_INITIALIZER,
                           .changed = PTHREAD_COND_INITIALIZER};
    pipeline->threaded =
        threaded && pthread_create(&pipeline->thread, NULL, pipeline_main, pipeline) == 0;
    return ONCECACHE_OK;
}

/* The buffer to fill next. */
static void *pipeline_buffer(Pipeline *pipeline) {
    return pipeline->buffers[pipeline->sent % BUFFERS];
}

/* Passes on the buffer, and waits until another is free. Fails with the sink's first error. */
static Status pipeline_send(Pipeline *pipeline, size_t size) {
    assert(size <= PIPELINE_BUFFER_SIZE);
    if (!pipeline->threaded)
        return pipeline->sink(pipeline->context, pipeline_buffer(pipeline), size);
    pthread_mutex_lock(&pipeline->lock);
    pipeline->sizes[pipeline->sent++ % BUFFERS] = size;
    pthread_cond_signal(&pipeline->changed);
    while (pipeline->sent - pipeline->done == BUFFERS && pipeline->failure.status >= 0)
        pthread_cond_wait(&pipeline->changed, &pipeline->lock);

    Status status = failure_raise(&pipeline->failure);
    pthread_mutex_unlock(&pipeline->lock);
    return status;
}

static Status pipeline_finish(Pipeline *pipeline) {
    if (pipeline->threaded) {
        pthread_mutex_lock(&pipeline->lock);
        pipeline->finishing = true;
        pthread_cond_signal(&pipeline->changed);
        pthread_mutex_unlock(&pipeline->lock);
        pthread_join(pipeline->thread, NULL);
        pipeline->threaded = false;
    }
    return failure_raise(&pipeline->failure);
}

/* Accepts NULL, and leaves error_message() as it was. */
static void pipeline_free(Pipeline *pipeline) {
    Failure error;

    failure_keep(&error, ONCECACHE_E_SYSTEM);
    if (pipeline)
        (void)pipeline_finish(pipeline);
    failure_raise(&error);
    free(pipeline);
}

/* ---- Decoding ---- */

/* Below this size, starting a thread costs more than it saves. */
#define THREADED_SIZE_MIN (4 * MIB)
#define WINDOW_LOG_MAX 22
_Static_assert(CODEC_FRAME_SIZE == 1 << WINDOW_LOG_MAX,
               "a frame needs no larger window than itself");

/* Checks the digests of the parts that are full, and moves on to the first that is not. */
static Status decoder_advance(StreamDecoder *decoder) {
    uint8_t digest[DIGEST_SIZE];

    for (; decoder->part_index < decoder->parts.count; decoder->part_index++) {
        const Pb__Part *part = decoder->parts.items[decoder->part_index];
        if (!part_is_present(part))
            continue;
        if (!decoder->hasher) {
            TRY(hasher_new(&decoder->hasher));
            TRY(payload_align(decoder->payload));
        }
        if (decoder->part_filled < part->size)
            break;
        TRY(hasher_finish(decoder->hasher, digest));
        hasher_free(take(decoder->hasher));
        decoder->part_filled = 0;
        if (!bytes_equal(part->sha256, bytes_view(digest, sizeof digest)))
            return error_set(STATUS_DAMAGED, "the part '%s' fails its digest", part->name);
    }
    return ONCECACHE_OK;
}

static Status decoder_consume(void *context, const void *bytes, size_t size) {
    StreamDecoder *decoder = context;

    for (const uint8_t *data = bytes; size > 0;) {
        if (decoder->part_index == decoder->parts.count)
            return error_set(STATUS_DAMAGED, "it holds more than its parts");
        size_t piece =
            MIN(size, decoder->parts.items[decoder->part_index]->size - decoder->part_filled);
        assert(decoder->hasher && piece > 0);
        TRY(hasher_add(decoder->hasher, data, piece));
        TRY(payload_append(decoder->payload, data, piece));
        decoder->part_filled += piece;
        data += piece;
        size -= piece;
        TRY(decoder_advance(decoder));
    }
    return ONCECACHE_OK;
}

Status stream_decoder_begin(StreamDecoder *decoder, Parts parts) {
    *decoder = (StreamDecoder){.parts = parts, .decompressor = ZSTD_createDCtx()};
    if (!decoder->decompressor)
        return error_no_memory();
    ZSTD_DCtx_setParameter(decoder->decompressor, ZSTD_d_windowLogMax, WINDOW_LOG_MAX);
    /* Without waiting, since a request that makes no progress counts as the engine's outage. */
    if (memory_claim_for_hit(&decoder->claim, parts_size(parts), 0) < 0) {
        log_warning("not downloading an entry of the fleet: %s", error_message());
        return ONCECACHE_E_LIMIT;
    }
    TRY(payload_new(&decoder->payload));
    decoder->payload->heap_only = decoder->claim.tight;
    TRY(payload_plan(decoder->payload, parts_size(parts)));
    TRY(decoder_advance(decoder));
    return pipeline_new(parts_size(parts) >= THREADED_SIZE_MIN, decoder_consume, decoder,
                        &decoder->pipeline);
}

Status stream_decoder_feed(StreamDecoder *decoder, const void *data, size_t size) {
    ZSTD_inBuffer in = {data, size, 0};

    for (bool more = size > 0; more;) {
        ZSTD_outBuffer out = {pipeline_buffer(decoder->pipeline), PIPELINE_BUFFER_SIZE, 0};
        size_t result = ZSTD_decompressStream(decoder->decompressor, &out, &in);
        if (ZSTD_isError(result))
            return error_set(STATUS_DAMAGED, "it does not decompress: %s",
                             ZSTD_getErrorName(result));
        if (out.pos > 0)
            TRY(pipeline_send(decoder->pipeline, out.pos));
        more = in.pos < in.size || out.pos == out.size;
    }
    return ONCECACHE_OK;
}

Status stream_decoder_finish(StreamDecoder *decoder, Payload **payload) {
    TRY(pipeline_finish(decoder->pipeline));
    if (decoder->part_index < decoder->parts.count)
        return error_set(STATUS_DAMAGED, "the part '%s' is cut short",
                         decoder->parts.items[decoder->part_index]->name);
    TRY(payload_seal(decoder->payload));
    *payload = take(decoder->payload);
    return ONCECACHE_OK;
}

void stream_decoder_clear_cleanup(StreamDecoder *decoder) {
    pipeline_free(decoder->pipeline);
    payload_unref(decoder->payload);
    memory_claim_end(&decoder->claim);
    hasher_free(decoder->hasher);
    ZSTD_freeDCtx(decoder->decompressor);
}
