#include "daemon/server/inflight_fds.h"

#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <utlist.h>

#include "daemon/runtime/allocate.h"
#include "daemon/server/safe_close.h"

#define CHECK_MS 1000
/* At its limit a client could otherwise have us check every socket for each of its requests. */
#define CHECK_MS_MIN 20

struct SocketFds {
    int socket;
    Quota *quota;
    uint64_t unread;
    SocketFds *
        *owner; /* the connection's pointer; NULL once that has closed and `socket` is ours */
    SocketFds *prev, *next;
};

static bool socket_is_drained(int socket) {
    int queued = 0;
    return ioctl(socket, SIOCOUTQ, &queued) < 0 || queued == 0;
}

static void receipt_end(InflightFds *inflight_fds, SocketFds *receipt) {
    receipt->quota->descriptors -= receipt->unread;
    if (receipt->owner) {
        *receipt->owner = NULL;
    } else {
        safe_close(receipt->socket);
        quota_leave(&inflight_fds->service->quotas, receipt->quota);
    }
    DL_DELETE(inflight_fds->open, receipt);
    free(receipt);
}

static void inflight_fds_check(InflightFds *inflight_fds) {
    SocketFds *receipt, *following;

    inflight_fds->checked_at = uv_now(inflight_fds->service->loop);
    DL_FOREACH_SAFE (inflight_fds->open, receipt, following)
        if (socket_is_drained(receipt->socket))
            receipt_end(inflight_fds, receipt);
    if (!inflight_fds->open)
        uv_timer_stop(&inflight_fds->timer);
}

static void on_timer(uv_timer_t *timer) {
    inflight_fds_check(CONTAINER_OF(timer, InflightFds, timer));
}

void inflight_fds_init(InflightFds *inflight_fds, Service *service) {
    *inflight_fds = (InflightFds){.service = service};
    uv_timer_init(service->loop, &inflight_fds->timer);
}

void inflight_fds_close(InflightFds *inflight_fds) {
    while (inflight_fds->open)
        receipt_end(inflight_fds, inflight_fds->open);
    uv_close((uv_handle_t *)&inflight_fds->timer, NULL);
}

bool inflight_fds_take(InflightFds *inflight_fds, SocketFds **receipt, int socket, Quota *quota) {
    uint64_t limit =
        MIN(inflight_fds->service->settings->limit_descriptors, descriptor_limit() / 4);

    if (*receipt && socket_is_drained(socket))
        receipt_end(inflight_fds, *receipt);
    if (quota->descriptors >= limit &&
        uv_now(inflight_fds->service->loop) >= inflight_fds->checked_at + CHECK_MS_MIN)
        inflight_fds_check(inflight_fds);
    if (quota->descriptors >= limit)
        return false;

    if (!*receipt) {
        *receipt = NEW(SocketFds);
        **receipt = (SocketFds){.socket = socket, .quota = quota, .owner = receipt};
        DL_APPEND(inflight_fds->open, *receipt);
    }
    (*receipt)->unread++;
    quota->descriptors++;
    if (!uv_is_active((uv_handle_t *)&inflight_fds->timer))
        uv_timer_start(&inflight_fds->timer, on_timer, CHECK_MS, CHECK_MS);
    return true;
}

void inflight_fds_adopt_socket(InflightFds *inflight_fds, SocketFds **receipt, int *socket) {
    if (*receipt && socket_is_drained(*socket))
        receipt_end(inflight_fds, *receipt);
    if (!*receipt)
        return;
    shutdown(take_fd(socket), SHUT_RDWR);
    (*receipt)->quota->connections++;
    take(*receipt)->owner = NULL;
}
