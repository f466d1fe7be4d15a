#include "proto/recv_buffer.h"

#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>

#include "base/cleanup.h"

/* The kernel's limit. It would itself close those that found no room, which can block. */
#define DESCRIPTORS_PER_SEND_MAX 253

void inbox_init(Inbox *inbox) {
    *inbox = (Inbox){.discard = close, .fd = -1};
}

void inbox_drop_descriptor(Inbox *inbox) {
    close_and_forget(&inbox->fd);
    inbox->fd_lost = inbox->fd_foreign = false;
}

/* Closes all but one, so that a peer cannot fill our descriptor table. */
static Status descriptors_collect(Inbox *inbox, struct msghdr *received) {
    Status status = ONCECACHE_OK;

    for (struct cmsghdr *item = CMSG_FIRSTHDR(received); item; item = CMSG_NXTHDR(received, item)) {
        if (item->cmsg_level != SOL_SOCKET || item->cmsg_type != SCM_RIGHTS)
            continue;
        for (size_t i = 0; i < (item->cmsg_len - CMSG_LEN(0)) / sizeof(int); i++) {
            int fd;
            memcpy(&fd, CMSG_DATA(item) + i * sizeof fd, sizeof fd);
            bool first = inbox->fd < 0 && !inbox->fd_foreign;
            if (!first)
                status = error_set(ONCECACHE_E_PROTOCOL, "a frame came with several descriptors");
            if (first && fcntl(fd, F_GET_SEALS) >= 0) {
                inbox->fd = fd;
            } else {
                inbox->fd_foreign = true;
                inbox->discard(fd);
            }
        }
    }
    inbox->fd_lost |= (received->msg_flags & MSG_CTRUNC) != 0;
    return status;
}

static Status receive(Inbox *inbox, int socket, struct iovec room, bool wait, size_t *got) {
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(DESCRIPTORS_PER_SEND_MAX * sizeof(int))];
    struct msghdr received = {
        .msg_iov = &room,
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
    return descriptors_collect(inbox, &received);
}

Status inbox_refill(Inbox *inbox, int socket, bool wait) {
    if (inbox_has_bytes(inbox))
        return ONCECACHE_OK;
    inbox->start = inbox->end = 0;
    return receive(inbox, socket, (struct iovec){inbox->bytes, INBOX_SIZE}, wait, &inbox->end);
}

Status inbox_take(Inbox *inbox, int socket, void *buffer, size_t size, size_t *got) {
    if (!inbox_has_bytes(inbox))
        return receive(inbox, socket, (struct iovec){buffer, size}, false, got);
    *got = MIN(size, inbox->end - inbox->start);
    memcpy(buffer, inbox->bytes + inbox->start, *got);
    inbox->start += *got;
    return ONCECACHE_OK;
}
