/*
 * Descriptors that clients have been sent and have not read.
 *
 * Unless the daemon is root, the kernel counts those against its RLIMIT_NOFILE, and past that fails
 * sends on every socket. They count even after the daemon has closed its end. So each uid has a
 * limit, and a closed connection stays charged, its socket open, until its queue is empty.
 */
#pragma once

#include "daemon/service/service_state.h"

typedef struct SocketFds SocketFds;

typedef struct InflightFds {
    Service *service;
    SocketFds *open;
    uv_timer_t timer;
    uint64_t checked_at;
} InflightFds;

void inflight_fds_init(InflightFds *inflight_fds, Service *service);
void inflight_fds_close(InflightFds *inflight_fds);

/*
 * Counts one more descriptor as sent on `socket`, or returns false if the uid is at its limit.
 * `*socket_fds` starts as NULL, and is set to NULL again once the client has read them all.
 */
bool inflight_fds_take(InflightFds *inflight_fds, SocketFds **socket_fds, int socket, Quota *quota);

/* Call it when a connection closes. Takes `*socket` if descriptors on it may still be unread. */
void inflight_fds_adopt_socket(InflightFds *inflight_fds, SocketFds **socket_fds, int *socket);
