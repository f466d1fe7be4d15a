/* The environment that turns the cache on for a command and all that it starts. */
#pragma once

#include "client/lib/client.h"

/* Gives the job a name, in the client and in this process's environment, and announces the
 * adapters. */
Status job_begin(oncecache_client *client);

/* So that workers agree on the daemon, even if they change their folder or HOME. */
Status job_pin_daemon(const oncecache_client *client, const DaemonConn *conn);

/* Has the daemon bring in what the command used last time, and note what it uses while `conn`
 * lasts. */
Status job_prefetch(Link *link, char **command);
