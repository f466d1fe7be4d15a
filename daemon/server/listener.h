/* One listening socket: it claims its path, or takes one that was passed in, and accepts. */
#pragma once

#include <sys/stat.h>
#include <uv.h>

#include "base/error.h"

typedef struct Listener Listener;

/* Takes `fd`. */
typedef void ClientHandler(Listener *listener, int fd);

struct Listener {
    bool open;
    int fd;
    const char *path; /* NULL if the socket was passed in, and is not ours to remove */
    struct stat file; /* to know it from a successor's */
    uv_poll_t poll;
    uv_timer_t pause;
    bool out_of_descriptors;
    ClientHandler *on_client;
};

/* `passed_fd` is -1, or already listens at `path`. */
Status listener_open(Listener *listener, uv_loop_t *loop, const char *path, int passed_fd,
                     ClientHandler *on_client);
/* Accepts one that is zeroed, or failed to open. */
void listener_close(Listener *listener);
