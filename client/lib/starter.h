/*
 * Brings the user's own daemon back from inside a worker, by running `oncecache --start-daemon`
 * (client/common/autostart.c). The worker notices nothing: it is not forked, gets no SIGCHLD, and
 * has no child to wait for.
 */
#pragma once

#include "base/error.h"

/* Set by `run` beside ONCECACHE_SOCKET, if it found that socket itself. */
#define FOUND_SOCKET_VARIABLE "ONCECACHE_FOUND_SOCKET"
/* Set by `run` to its own path. */
#define PROGRAM_VARIABLE "ONCECACHE_PROGRAM"
/* A switch that `oncecache env` sets: any client may start the user's own daemon. */
#define AUTOSTART_VARIABLE "ONCECACHE_AUTOSTART"
#define STARTER_OPTION "--start-daemon"

/* How long workers leave a daemon alone that would not start. */
#define START_PAUSE_MS 60000

/*
 * Whether that switch is on, and the host has no system daemon. While that one restarts, each user
 * would otherwise start another, with an empty store.
 */
bool autostart_is_allowed(void);

/* `*running` is a descriptor that reads as closed once the starter has ended. */
Status starter_spawn(const char *program, int *running);
