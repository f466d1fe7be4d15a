/* Socket activation, readiness and the watchdog. Outside systemd, these functions do nothing. */
#pragma once

#include <limits.h>
#include <uv.h>

#include "base/error.h"

/* Listening sockets that were passed in, or -1. */
typedef struct Activation {
    int fd, admin_fd;
} Activation;

/* Takes the passed sockets, and overwrites `path` and `admin_path` with their paths. */
Status systemd_take_sockets(char path[PATH_MAX], char admin_path[PATH_MAX], Activation *activation);

void systemd_notify(const char *state);

/* Feeds the watchdog for as long as the loop is responsive. Close `timer` when done. */
void systemd_watchdog_start(uv_timer_t *timer, uv_loop_t *loop);
