/* The clients' sockets: frames in and frames out, without ever blocking. */
#pragma once

#include "daemon/server/inflight_fds.h"
#include "daemon/service/service_state.h"

typedef struct Connection Connection;

typedef struct Connections {
    Service *service;
    Connection *open;
    Connection *parked; /* have input, and wait for their uid's next turn */
    uv_idle_t unparker;
    InflightFds inflight_fds;
    void (*on_last_closed)(struct Connections *connections);
} Connections;

void connections_init(Connections *connections, Service *service,
                      void (*on_last_closed)(Connections *connections));

/* Takes `fd`. A client whose uid has too many connections is told so, and closed. */
Status connections_add(Connections *connections, int fd, bool is_admin_socket);
void connections_close_all(Connections *connections);
