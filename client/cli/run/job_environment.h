/* The environment that turns the cache on for a command and all that it starts. */
#pragma once

#include "client/lib/client.h"

/* The folder of the Python package, for PYTHONPATH. */
Status python_folder_find(char path[PATH_MAX]);

/* Names the job, and sets the variables through which its Python finds the adapters. */
Status job_begin(oncecache_client *client);

/* Sets ONCECACHE_SOCKET, so that workers agree on the daemon even if they change their folder or
 * HOME. */
Status job_pin_daemon(const oncecache_client *client, const DaemonConn *conn);

/*
 * Gives the client and the workers a new JobState, which starts with what the client knows of the
 * daemon. `*outer` is the enclosing job's, or NULL; it stays mapped, as open connections point into
 * it.
 */
void job_state_begin(oncecache_client *client, JobState **outer);
/* Reports what the workers have not, and adds the job's counts to those of the enclosing job. */
void job_state_end(oncecache_client *client, JobState *outer);

/* Has the daemon prefetch the keys that the command used last time, and record this run's. */
Status job_prefetch(DaemonConn *conn, char **command);

/*
 * A file that the library marks: for --require-hits when a worker has to compile, and for --verify
 * when it finds a difference. The daemon cannot count a worker that did not reach it, or that chose
 * another namespace.
 */
typedef struct Marker {
    char path[PATH_MAX], outer[PATH_MAX]; /* each may be empty; the second is an enclosing run's */
} Marker;

/* Makes the file for that option, and names it in the environment variable. */
Status marker_begin(Marker *file, const char *option, const char *variable);
bool marker_is_set(const Marker *file);
void marker_end_cleanup(Marker *file);
