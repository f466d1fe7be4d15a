#include "daemon/fleet/stream_decoder.h"

#include "daemon/store/format/codec.h"
#include "proto/message.h"

/* From here on, a second thread pays for its start. */
#define THREADED_SIZE_MIN (4 * MIB)
#define WINDOW_LOG_MAX 22
_Static_assert(CODEC_FRAME_SIZE == 1 << WINDOW_LOG_MAX,
               "a frame needs no larger window than itself");

/* Checks the parts that are full, and moves to one that is not. */
static Status unpacker_advance(Unpacker *unpacker) {
    uint8_t digest[DIGEST_SIZE];

    for (; unpacker->number < unpacker->parts.count; unpacker->number++) {
        const Pb__Part *part = unpacker->parts.items[unpacker->number];
        if (!part_is_present(part))
            continue;
        if (!unpacker->hasher) {
            TRY(hasher_new(&unpacker->hasher));
            TRY(payload_align(unpacker->payload));
        }
        if (unpacker->taken < part->size)
            break;
        TRY(hasher_finish(unpacker->hasher, digest));
        hasher_free(take(unpacker->hasher));
        unpacker->taken = 0;
        if (!bytes_equal(part->sha256, bytes_view(digest, sizeof digest)))
            return error_set(STATUS_DAMAGED, "the part '%s' fails its digest", part->name);
    }
    return ONCECACHE_OK;
}

static Status unpacker_take(void *context, const void *bytes, size_t size) {
    Unpacker *unpacker = context;

    for (const uint8_t *data = bytes; size > 0;) {
        if (unpacker->number == unpacker->parts.count)
            return error_set(STATUS_DAMAGED, "it holds more than its parts");
        size_t piece = MIN(size, unpacker->parts.items[unpacker->number]->size - unpacker->taken);
        TRY(hasher_add(unpacker->hasher, data, piece));
        TRY(payload_append(unpacker->payload, data, piece));
        unpacker->taken += piece;
        data += piece;
        size -= piece;
        TRY(unpacker_advance(unpacker));
    }
    return ONCECACHE_OK;
}

Status unpacker_begin(Unpacker *unpacker, Parts parts) {
    *unpacker = (Unpacker){.parts = parts, .decompressor = ZSTD_createDCtx()};
    if (!unpacker->decompressor)
        return error_no_memory();
    ZSTD_DCtx_setParameter(unpacker->decompressor, ZSTD_d_windowLogMax, WINDOW_LOG_MAX);
    TRY(payload_new(&unpacker->payload));
    TRY(payload_plan(unpacker->payload, parts_size(parts)));
    TRY(unpacker_advance(unpacker));
    return conveyor_new(parts_size(parts) >= THREADED_SIZE_MIN, unpacker_take, unpacker,
                        &unpacker->conveyor);
}

Status unpacker_feed(Unpacker *unpacker, const void *data, size_t size) {
    ZSTD_inBuffer in = {data, size, 0};

    for (bool more = size > 0; more;) {
        ZSTD_outBuffer out = {conveyor_buffer(unpacker->conveyor), CONVEYOR_BUFFER_SIZE, 0};
        size_t result = ZSTD_decompressStream(unpacker->decompressor, &out, &in);
        if (ZSTD_isError(result))
            return error_set(STATUS_DAMAGED, "it does not decompress: %s",
                             ZSTD_getErrorName(result));
        if (out.pos > 0)
            TRY(conveyor_send(unpacker->conveyor, out.pos));
        more = in.pos < in.size || out.pos == out.size;
    }
    return ONCECACHE_OK;
}

Status unpacker_finish(Unpacker *unpacker, Payload **payload) {
    TRY(conveyor_finish(unpacker->conveyor));
    if (unpacker->number < unpacker->parts.count)
        return error_set(STATUS_DAMAGED, "the part '%s' is cut short",
                         unpacker->parts.items[unpacker->number]->name);
    TRY(payload_seal(unpacker->payload));
    *payload = take(unpacker->payload);
    return ONCECACHE_OK;
}

void unpacker_clear_cleanup(Unpacker *unpacker) {
    conveyor_free(unpacker->conveyor);
    payload_unref(unpacker->payload);
    hasher_free(unpacker->hasher);
    ZSTD_freeDCtx(unpacker->decompressor);
}
