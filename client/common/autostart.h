/* Finding the rest of the installation, and starting the user's own daemon from it. */
#pragma once

#include "client/lib/client.h"
#include "client/lib/starter.h"

/* Set by `run` beside FOUND_SOCKET_VARIABLE, to what user_config_find() gave it. */
#define FOUND_CONFIG_VARIABLE "ONCECACHE_FOUND_CONFIG"

/* The settings file of the user's own daemon, which need not exist. */
Status user_config_find(char path[PATH_MAX]);

/* Resolves a path that is relative to this program's folder, so that the prefix can be moved. */
Status installed_path(char path[PATH_MAX], const char *relative);

/*
 * Reaches a daemon. With no explicit socket and none running, it starts the user's own. As with
 * client_acquire(), its errors are for client_map_error().
 */
Status daemon_connect_or_start(oncecache_client *client, DaemonConn **conn);

/*
 * Starts the user's own daemon if it has a store, or under `oncecache env`. There and within a job,
 * it does not if the daemon has just failed to start, or keeps dying.
 */
void daemon_restart_if_idle(oncecache_client *client);
