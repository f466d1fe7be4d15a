/* The checks of `doctor`, by file. Each adds what it finds to the report. */
#pragma once

#include "base/default_paths.h"
#include "client/cli/doctor/report.h"
#include "client/lib/client.h"

/* ---- socket.c ---- */

/*
 * Gives a connection to the daemon, which it starts as `run` would; or NULL, after reporting why
 * there is none. `client` waits as long as a job does, and `patient` longer.
 */
DaemonConn *socket_check(Report *report, oncecache_client *client, oncecache_client *patient);

/* ---- start.c ---- */

/* Reports that the system service cannot start, if systemd says so. Returns whether it did. */
bool service_check(Report *report);

/* The folder of the user's own daemon, as it was before `doctor` tried to start that. */
typedef struct OwnFolder {
    FolderChoice choice;
    char socket[PATH_MAX], store[PATH_MAX], log[PATH_MAX]; /* empty if there is no folder */
    off_t log_size;
} OwnFolder;

void own_folder_examine(OwnFolder *own);
/* Says where the folder is, and why. */
void own_folder_check(Report *report, const OwnFolder *own);
/* Reports why the user's own daemon has not come up. False if that cannot be told. */
bool own_start_check(Report *report, const OwnFolder *own);

/* ---- statistics.c ---- */

void statistics_check(Report *report, const Pb__Statistics *statistics);

/* ---- fleet.c ---- */

void fleet_report(Report *report, oncecache_client *patient);

/* ---- round_trip.c ---- */

/* Gives up after the client's timeout, and warns of a round trip that takes over `slow_ms`. */
Status round_trip_check(Report *report, oncecache_client *patient, uint64_t slow_ms);

/* ---- intercept.c ---- */

/* Leaves the preload library in LD_PRELOAD, as a job has it. */
Status intercept_check(Report *report);

/* ---- launch.c ---- */

/* Runs the command to its end, in the job's environment that this process has by now. */
Status launch_check(Report *report, oncecache_client *client, char **command);

/* ---- python.c ---- */

/* With a NULL `python`, the first on PATH. */
Status python_check(Report *report, const char *python);
