#include "daemon/runtime/systemd.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>
#include <systemd/sd-daemon.h>

#include "base/files.h"

#define FEEDS_PER_TIMEOUT 3

static Status socket_take(int fd, bool named_admin, char path[PATH_MAX], char admin_path[PATH_MAX],
                          Activation *activation) {
    union {
        struct sockaddr_un address;
        char terminated[sizeof(struct sockaddr_un) + 1];
    } own = {.terminated = ""};

    if (sd_is_socket_unix(fd, SOCK_STREAM, 1, NULL, 0) <= 0 ||
        getsockname(fd, (struct sockaddr *)&own.address, &(socklen_t){sizeof own.address}) < 0 ||
        own.address.sun_path[0] == '\0')
        return error_set(ONCECACHE_E_INVALID,
                         "the passed descriptor %d is not a listening Unix socket with a path", fd);

    bool admin = named_admin || strcmp(own.address.sun_path, admin_path) == 0;
    int *slot = admin ? &activation->admin_fd : &activation->fd;
    if (*slot >= 0)
        return error_set(ONCECACHE_E_INVALID,
                         "only one socket, and one named admin, may be passed");
    *slot = fd;
    /* Not close-on-exec, so that the socket survives when the daemon re-executes itself. */
    if (fcntl(fd, F_SETFD, 0) < 0 || fcntl(fd, F_SETFL, O_NONBLOCK) < 0)
        return error_from_errno("cannot use the passed descriptor %d", fd);
    return path_absolute(admin ? admin_path : path, own.address.sun_path);
}

Status systemd_take_sockets(char path[PATH_MAX], char admin_path[PATH_MAX],
                            Activation *activation) {
    Status status = ONCECACHE_OK;
    char **names = NULL;
    int count = sd_listen_fds_with_names(0, &names);

    *activation = (Activation){-1, -1};
    if (count < 0) {
        errno = -count;
        return error_from_errno("cannot take the passed sockets");
    }
    for (int i = 0; i < count; i++) {
        if (status >= 0)
            status = socket_take(SD_LISTEN_FDS_START + i, strcmp(names[i], "admin") == 0, path,
                                 admin_path, activation);
        free(names[i]);
    }
    free(names);
    return status;
}

void systemd_notify(const char *state) {
    (void)sd_notify(0, state);
}

static void on_watchdog(uv_timer_t *timer) {
    (void)timer;
    systemd_notify("WATCHDOG=1");
}

void systemd_watchdog_start(uv_timer_t *timer, uv_loop_t *loop) {
    uint64_t timeout_us;

    uv_timer_init(loop, timer);
    uv_unref((uv_handle_t *)timer);
    if (sd_watchdog_enabled(0, &timeout_us) > 0)
        uv_timer_start(timer, on_watchdog, 0, timeout_us / 1000 / FEEDS_PER_TIMEOUT + 1);
}
