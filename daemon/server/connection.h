/*
 * One client's socket: frames in, frames out, never blocking. It uses uv_poll with our own
 * sendmsg() and recvmsg(), as libuv's pipes queue received descriptors without limit.
 *
 * Nothing is read while a request is open or a reply unsent, so a client that floods or never
 * reads holds up only itself.
 */
#pragma once

#include "daemon/server/inflight_fds.h"
#include "daemon/service/service.h"

typedef struct Connection Connection;

typedef struct Connections {
    Service *service;
    Connection *open;
    Connection *parked; /* readable, and waiting in line for their uid's next turn */
    uv_idle_t unparker;
    InflightFds inflight_fds;
    void (*on_last_closed)(struct Connections *connections);
} Connections;

void connections_init(Connections *connections, Service *service,
                      void (*on_last_closed)(Connections *connections));

/* Takes `fd`. A client that is over its limit is told so. */
Status connections_add(Connections *connections, int fd, bool is_admin_socket);
void connections_close_all(Connections *connections);
