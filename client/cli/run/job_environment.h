/* The environment that turns the cache on for a command and all that it starts. */
#pragma once

#include "client/lib/client.h"

/* Names the job, and sets the variables through which its Python finds the adapters. */
Status job_begin(oncecache_client *client);

/* Sets ONCECACHE_SOCKET, so that workers agree on the daemon even if they change their folder or
 * HOME. */
Status job_pin_daemon(const oncecache_client *client, const DaemonConn *conn);

/* Has the daemon prefetch the keys that the command used last time, and record this run's. */
Status job_prefetch(DaemonConn *conn, char **command);
