/* The daemon's side of being a service. Outside systemd, all of it does nothing. */
#pragma once

#include <uv.h>

#include "daemon/config/settings.h"

/* Listening sockets that were passed in, or -1. */
typedef struct Activation {
    int fd, admin_fd;
} Activation;

/* Also sets the settings' socket paths to those of the sockets. */
Status systemd_take_sockets(Settings *settings, Activation *activation);

void systemd_notify(const char *state);

/* Feeds the watchdog for as long as the loop turns. Close `timer` when done. */
void systemd_watchdog_start(uv_timer_t *timer, uv_loop_t *loop);
