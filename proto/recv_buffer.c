#include "proto/recv_buffer.h"

#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>

#include "base/cleanup.h"

/* The kernel's limit. We accept them all, as the kernel would close the rest, which can block. */
#define DESCRIPTORS_PER_SEND_MAX 253

void recv_buffer_init(RecvBuffer *recv_buffer) {
    *recv_buffer = (RecvBuffer){.discard = close, .fd = -1};
}

void recv_buffer_drop_descriptor(RecvBuffer *recv_buffer) {
    close_and_forget(&recv_buffer->fd);
    recv_buffer->fd_foreign = false;
}

/* Closes all but one, so that a peer cannot fill our descriptor table. */
static Status descriptors_collect(RecvBuffer *recv_buffer, struct msghdr *received) {
    Status status = ONCECACHE_OK;

    for (struct cmsghdr *item = CMSG_FIRSTHDR(received); item; item = CMSG_NXTHDR(received, item)) {
        if (item->cmsg_level != SOL_SOCKET || item->cmsg_type != SCM_RIGHTS)
            continue;
        for (size_t i = 0; i < (item->cmsg_len - CMSG_LEN(0)) / sizeof(int); i++) {
            int fd;
            memcpy(&fd, CMSG_DATA(item) + i * sizeof fd, sizeof fd);
            bool first = recv_buffer->fd < 0 && !recv_buffer->fd_foreign;
            if (!first)
                status = error_set(ONCECACHE_E_PROTOCOL, "a frame came with several descriptors");
            if (first && fcntl(fd, F_GET_SEALS) >= 0) {
                recv_buffer->fd = fd;
            } else {
                recv_buffer->fd_foreign = true;
                recv_buffer->discard(fd);
            }
        }
    }
    return status;
}

static Status receive(RecvBuffer *recv_buffer, int socket, struct iovec buffer, bool wait,
                      size_t *got) {
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(DESCRIPTORS_PER_SEND_MAX * sizeof(int))];
    struct msghdr received = {
        .msg_iov = &buffer,
        .msg_iovlen = 1,
        .msg_control = control,
        .msg_controllen = sizeof control,
    };
    ssize_t count = recvmsg(socket, &received, MSG_CMSG_CLOEXEC | (wait ? 0 : MSG_DONTWAIT));

    if (count < 0 && (errno == EAGAIN || errno == EINTR))
        return ONCECACHE_PENDING;
    if (count == 0 || (count < 0 && errno == ECONNRESET))
        return error_set(ONCECACHE_E_UNAVAILABLE, "the connection was closed");
    if (count < 0)
        return error_from_errno("cannot read from the socket");
    *got = (size_t)count;
    return descriptors_collect(recv_buffer, &received);
}

Status recv_buffer_refill(RecvBuffer *recv_buffer, int socket, bool wait) {
    if (recv_buffer_has_bytes(recv_buffer))
        return ONCECACHE_OK;
    recv_buffer->start = recv_buffer->end = 0;
    return receive(recv_buffer, socket, (struct iovec){recv_buffer->bytes, RECV_BUFFER_SIZE}, wait,
                   &recv_buffer->end);
}

Status recv_buffer_take(RecvBuffer *recv_buffer, int socket, void *buffer, size_t size,
                        size_t *got) {
    if (!recv_buffer_has_bytes(recv_buffer))
        return receive(recv_buffer, socket, (struct iovec){buffer, size}, false, got);
    *got = MIN(size, recv_buffer->end - recv_buffer->start);
    memcpy(buffer, recv_buffer->bytes + recv_buffer->start, *got);
    recv_buffer->start += *got;
    return ONCECACHE_OK;
}
