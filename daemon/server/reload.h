/* SIGHUP: reads the settings again. If they are bad, the old ones stay in force. */
#pragma once

#include "daemon/server/server.h"

typedef struct Reloader {
    int argc;
    char **argv;
    Settings *settings;
    Server *server;

    /* Looking up user names can block, so it is done off the loop. */
    Task task;
    Settings fresh;
    HmacKeys secrets;
    bool running, again;
} Reloader;

void reload_start(Reloader *reloader);
