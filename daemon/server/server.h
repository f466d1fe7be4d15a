/* The daemon's listening sockets, and its exit after server.idle_exit without a client. */
#pragma once

#include <sys/stat.h>

#include "daemon/runtime/systemd.h"
#include "daemon/server/connection.h"

typedef struct Listener {
    struct Server *server;
    bool open;
    int fd;
    const char *path; /* NULL if the socket was passed in, and is not ours to remove */
    struct stat file; /* the socket's file, to tell it from one that a later daemon has bound */
    uv_poll_t poll;
    uv_timer_t pause;
    bool out_of_descriptors;
} Listener;

typedef struct Server {
    Listener listener, admin_listener;
    Connections connections;
    uv_timer_t idle;
} Server;

/* Call server_close() even if this fails. */
Status server_open(Server *server, Service *service, Activation activation);

/* Call it after the settings have changed. */
void server_configure(Server *server);

void server_close(Server *server);
