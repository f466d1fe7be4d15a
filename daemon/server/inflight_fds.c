#include "daemon/server/inflight_fds.h"

#include <assert.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <utlist.h>

#include "daemon/runtime/allocate.h"
#include "daemon/server/safe_close.h"

#define CHECK_MS 1000
/* Without this pause, each request of a uid at its limit would check every socket. */
#define CHECK_MS_MIN 20

struct SocketFds {
    int socket;
    Quota *quota;
    uint64_t unread;
    /* The connection's pointer to this. NULL once that has closed, and `socket` is ours. */
    SocketFds **owner;
    SocketFds *prev, *next;
};

static bool socket_is_drained(int socket) {
    int queued = 0;
    return ioctl(socket, SIOCOUTQ, &queued) < 0 || queued == 0;
}

static void socket_fds_free(InflightFds *inflight_fds, SocketFds *socket_fds) {
    assert(socket_fds->quota->descriptors >= socket_fds->unread);
    socket_fds->quota->descriptors -= socket_fds->unread;
    if (socket_fds->owner) {
        *socket_fds->owner = NULL;
    } else {
        safe_close(socket_fds->socket);
        quota_leave(&inflight_fds->service->quotas, socket_fds->quota);
    }
    DL_DELETE(inflight_fds->open, socket_fds);
    free(socket_fds);
}

static void inflight_fds_check(InflightFds *inflight_fds) {
    SocketFds *socket_fds, *next;

    inflight_fds->checked_at = uv_now(inflight_fds->service->loop);
    DL_FOREACH_SAFE (inflight_fds->open, socket_fds, next)
        if (socket_is_drained(socket_fds->socket))
            socket_fds_free(inflight_fds, socket_fds);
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
        socket_fds_free(inflight_fds, inflight_fds->open);
    uv_close((uv_handle_t *)&inflight_fds->timer, NULL);
}

bool inflight_fds_take(InflightFds *inflight_fds, SocketFds **socket_fds, int socket,
                       Quota *quota) {
    uint64_t limit =
        MIN(inflight_fds->service->settings->limit_descriptors, descriptor_limit() / 4);

    if (*socket_fds && socket_is_drained(socket))
        socket_fds_free(inflight_fds, *socket_fds);
    if (quota->descriptors >= limit &&
        uv_now(inflight_fds->service->loop) >= inflight_fds->checked_at + CHECK_MS_MIN)
        inflight_fds_check(inflight_fds);
    if (quota->descriptors >= limit)
        return false;

    if (!*socket_fds) {
        *socket_fds = NEW(SocketFds);
        **socket_fds = (SocketFds){.socket = socket, .quota = quota, .owner = socket_fds};
        DL_APPEND(inflight_fds->open, *socket_fds);
    }
    (*socket_fds)->unread++;
    quota->descriptors++;
    if (!uv_is_active((uv_handle_t *)&inflight_fds->timer))
        uv_timer_start(&inflight_fds->timer, on_timer, CHECK_MS, CHECK_MS);
    return true;
}

void inflight_fds_adopt_socket(InflightFds *inflight_fds, SocketFds **socket_fds, int *socket) {
    if (*socket_fds && socket_is_drained(*socket))
        socket_fds_free(inflight_fds, *socket_fds);
    if (!*socket_fds)
        return;
    shutdown(take_fd(socket), SHUT_RDWR);
    /* The socket stays open, so it still counts as one of the uid's connections. */
    (*socket_fds)->quota->connections++;
    take(*socket_fds)->owner = NULL;
}
