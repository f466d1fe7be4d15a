#include <endian.h>
#include <inttypes.h>

#include "proto/bounds.h"
#include "proto/frame.h"
#include "proto/message.h"

#define PAYLOAD_PIECE_SIZE (256 * KIB)

void frame_clear(Frame *frame) {
    message_free(frame->message);
    payload_unref(frame->payload);
    *frame = (Frame){0};
}

void frame_reader_init(FrameReader *reader, const ProtobufCMessageDescriptor *type) {
    *reader = (FrameReader){
        .type = type,
        .message_size_max = MESSAGE_SIZE_MAX,
        .payload_size_max = PAYLOAD_SIZE_MAX,
        .unpack_margin = UNPACK_BUDGET,
    };
    recv_buffer_init(&reader->recv_buffer);
}

void frame_reader_clear(FrameReader *reader) {
    free(take(reader->packed));
    payload_unref(take(reader->payload));
    recv_buffer_drop_descriptor(&reader->recv_buffer);
}

static Status fill(FrameReader *reader, int socket, void *buffer, size_t size) {
    while (reader->filled < size) {
        size_t got = 0;
        Status status =
            recv_buffer_take(&reader->recv_buffer, socket, (char *)buffer + reader->filled,
                             size - reader->filled, &got);
        if (status != ONCECACHE_OK)
            return status;
        reader->filled += got;
    }
    reader->filled = 0;
    return ONCECACHE_OK;
}

static Status size_check(const char *what, uint64_t size, uint64_t limit) {
    if (size > limit)
        return error_set(ONCECACHE_E_LIMIT,
                         "oversized frame: a %s of %" PRIu64 " bytes, where the limit is %" PRIu64,
                         what, size, limit);
    return ONCECACHE_OK;
}

static Status header_read(FrameReader *reader, int socket) {
    FrameHeader *header = &reader->header;
    /* Only between frames, so that two frames' descriptors are never here together. */
    Status status =
        reader->filled ? ONCECACHE_OK : recv_buffer_refill(&reader->recv_buffer, socket, false);

    if (status == ONCECACHE_OK)
        status = fill(reader, socket, header, sizeof *header);
    if (status != ONCECACHE_OK)
        return status;
    *header = (FrameHeader){le32toh(header->message_size), le32toh(header->flags),
                            le64toh(header->payload_size)};
    TRY(size_check("message", header->message_size, reader->message_size_max));
    TRY(size_check("payload", header->payload_size, reader->payload_size_max));
    if (header->flags & ~FRAME_HAS_DESCRIPTOR)
        return error_set(ONCECACHE_E_PROTOCOL, "garbled frame: unknown flags %#x", header->flags);
    if (reader->admit)
        TRY(reader->admit(reader, header->message_size + header->payload_size));
    reader->packed = malloc(MAX(header->message_size, 1));
    if (!reader->packed)
        return error_no_memory();
    reader->stage = READING_MESSAGE;
    return ONCECACHE_OK;
}

static Status message_read(FrameReader *reader, int socket) {
    Status status = fill(reader, socket, reader->packed, reader->header.message_size);

    if (status != ONCECACHE_OK)
        return status;
    reader->stage = READING_PAYLOAD;
    if (reader->header.flags & FRAME_HAS_DESCRIPTOR)
        return ONCECACHE_OK;
    TRY(payload_new(&reader->payload));
    reader->payload->heap_only = reader->heap_only;
    return payload_expect(reader->payload, reader->header.payload_size);
}

/* Straight into the heap. A memfd must be written to, a piece at a time. */
static Status payload_read_piece(FrameReader *reader, int socket, size_t size) {
    Payload *payload = reader->payload;
    size_t got = 0;

    if (payload->fd < 0) {
        TRY(recv_buffer_take(&reader->recv_buffer, socket, payload->data + payload->size, size,
                             &got));
        payload->size += got;
        return ONCECACHE_OK;
    }
    AUTO(free) void *piece = malloc(size);
    if (!piece)
        return error_no_memory();
    TRY(recv_buffer_take(&reader->recv_buffer, socket, piece, size, &got));
    return payload_append(payload, piece, got);
}

static Status payload_read(FrameReader *reader, int socket) {
    Payload *payload = reader->payload;
    uint64_t size = reader->header.payload_size;

    if (payload->size < size && recv_buffer_has_bytes(&reader->recv_buffer))
        TRY(payload_read_piece(reader, socket, MIN(size - payload->size, RECV_BUFFER_SIZE)));
    if (payload->size < size)
        TRY(payload_read_piece(reader, socket, MIN(size - payload->size, PAYLOAD_PIECE_SIZE)));
    return payload->size < size ? ONCECACHE_PENDING : payload_seal(payload);
}

static Status payload_from_descriptor(FrameReader *reader, Payload **payload) {
    RecvBuffer *recv_buffer = &reader->recv_buffer;

    if (recv_buffer->fd_foreign)
        return error_set(ONCECACHE_E_INVALID, "the descriptor is not a sealed memfd");
    if (reader->payload && recv_buffer->fd >= 0)
        return error_set(ONCECACHE_E_INVALID, "a descriptor came that the frame does not state");
    if (reader->payload) {
        *payload = take(reader->payload);
        return ONCECACHE_OK;
    }
    if (recv_buffer->fd >= 0)
        return payload_adopt(take_fd(&recv_buffer->fd), reader->header.payload_size, payload);
    if (recv_buffer->fd_lost)
        return error_set(STATUS_DESCRIPTOR_LOST, "out of descriptors");
    return error_set(ONCECACHE_E_INVALID, "the frame states a descriptor, but none came");
}

static Status payload_collect(FrameReader *reader, Payload **payload) {
    /* Any descriptor is a later frame's. */
    if (reader->payload && recv_buffer_has_bytes(&reader->recv_buffer)) {
        *payload = take(reader->payload);
        return ONCECACHE_OK;
    }
    Status status = payload_from_descriptor(reader, payload);
    payload_unref(take(reader->payload));
    recv_buffer_drop_descriptor(&reader->recv_buffer);
    return status;
}

Status frame_read(FrameReader *reader, int socket, Frame *frame) {
    Status status = ONCECACHE_OK;

    if (reader->stage == READING_HEADER)
        status = header_read(reader, socket);
    if (status == ONCECACHE_OK && reader->stage == READING_MESSAGE)
        status = message_read(reader, socket);
    if (status == ONCECACHE_OK && reader->payload)
        status = payload_read(reader, socket);
    if (status != ONCECACHE_OK)
        return status;

    *frame = (Frame){0};
    size_t size = reader->header.message_size;
    TRY(message_unpack_within(size + reader->unpack_margin, reader->type, reader->packed, size,
                              &frame->message));
    frame->message_size = size;
    frame->payload_status = payload_collect(reader, &frame->payload);
    free(take(reader->packed));
    reader->stage = READING_HEADER;
    return ONCECACHE_OK;
}
