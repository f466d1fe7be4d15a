/* The daemon's sockets and their clients. It notices when none is left. */
#pragma once

#include "daemon/runtime/systemd.h"
#include "daemon/server/connection.h"
#include "daemon/server/listener.h"

typedef struct Server {
    Listener listener, admin_listener;
    Connections connections;
    uv_timer_t idle;
} Server;

/* After server.idle_exit without a client, it stops the loop. Close it even if this fails. */
Status server_open(Server *server, Service *service, Activation activation);

/* After the settings have changed. */
void server_configure(Server *server);

void server_close(Server *server);
