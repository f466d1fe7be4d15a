#include "daemon/fleet/stream_decoder.h"

#include "daemon/store/format/codec.h"
#include "proto/message.h"

/* From here on, a second thread pays for its start. */
#define THREADED_SIZE_MIN (4 * MIB)
#define WINDOW_LOG_MAX 22
_Static_assert(CODEC_FRAME_SIZE == 1 << WINDOW_LOG_MAX,
               "a frame needs no larger window than itself");

/* Checks the parts that are full, and moves to one that is not. */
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
    TRY(payload_new(&decoder->payload));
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
    hasher_free(decoder->hasher);
    ZSTD_freeDCtx(decoder->decompressor);
}
