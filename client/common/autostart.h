/* Finding the rest of the installation, and starting the user's own daemon from it. */
#pragma once

#include "client/lib/client.h"

/* Set by `run` beside ONCECACHE_SOCKET when it found the socket itself, and the user did not choose
 * it. */
#define FOUND_SOCKET_VARIABLE "ONCECACHE_FOUND_SOCKET"

/* Resolves a path that is relative to this program's folder, so that the prefix can be moved. */
Status installed_path(char path[PATH_MAX], const char *relative);

/* Reaches a daemon. With no explicit socket and none running, it starts the user's own. */
Status daemon_connect_or_start(oncecache_client *client, DaemonConn **conn);

/* Starts the user's own daemon again if it has a store, and has only stopped for being idle. */
void daemon_restart_if_idle(oncecache_client *client);
