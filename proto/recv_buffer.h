/*
 * What has come from a Unix socket and has not been used yet. Reading ahead makes a small frame one
 * system call. The kernel ends a read with the bytes that a descriptor came with, so a descriptor
 * in the buffer belongs to the last frame that has begun to arrive.
 */
#pragma once

#include <stdbool.h>

#include "base/error.h"

#define RECV_BUFFER_SIZE (8 * KIB)

typedef struct RecvBuffer {
    int (*discard)(int fd); /* closes a descriptor that is no memfd; close() by default */
    int fd;
    bool fd_foreign;
    size_t start, end;
    uint8_t bytes[RECV_BUFFER_SIZE];
} RecvBuffer;

void recv_buffer_init(RecvBuffer *recv_buffer);

static inline bool recv_buffer_has_bytes(const RecvBuffer *recv_buffer) {
    return recv_buffer->start < recv_buffer->end;
}

/*
 * Reads ahead, unless bytes are here already. With `wait` it blocks as long as the socket's
 * SO_RCVTIMEO allows. OK, or PENDING with errno at EAGAIN or EINTR; E_UNAVAILABLE at the end.
 */
Status recv_buffer_refill(RecvBuffer *recv_buffer, int socket, bool wait);

/* Gives up to `size` bytes, from here or else from the socket. It neither reads ahead nor waits. */
Status recv_buffer_take(RecvBuffer *recv_buffer, int socket, void *buffer, size_t size,
                        size_t *got);

void recv_buffer_drop_descriptor(RecvBuffer *recv_buffer);
