#include "client/cli/run/job_environment.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/random.h"
#include "base/text.h"
#include "client/common/autostart.h"
#include "client/common/child.h"
#include "client/common/command.h"
#include "client/lib/lease.h"
#include "client/preload/preload.h"
#include "proto/message.h"

Status python_folder_find(char path[PATH_MAX]) {
    TRY(installed_path(path, PYTHON_FOLDER_FROM_BIN));
    if (strchr(path, ':'))
        return error_set(
            ONCECACHE_E_SYSTEM,
            "PYTHONPATH cannot name %s, which has a colon; install oncecache elsewhere", path);
    return ONCECACHE_OK;
}

/*
 * Our package's folder goes last, so that it hides none of the user's modules. The first folder
 * holds only a sitecustomize, which takes that folder off sys.path and runs the user's own.
 */
static Status python_path_extend(void) {
    AUTO(free) char *joined = NULL;
    const char *own = getenv("PYTHONPATH");
    char ours[PATH_MAX];

    TRY(python_folder_find(ours));
    /* For the preload library, which does the same for a Python that starts without them. */
    TRY(variable_set(PYTHON_FOLDER_VARIABLE, ours));
    if (asprintf(&joined, "%s" PYTHON_STARTUP_FOLDER ":%s%s%s", ours, own ? own : "",
                 text_is_set(own) ? ":" : "", ours) < 0) {
        joined = NULL;
        return error_no_memory();
    }
    return variable_set("PYTHONPATH", joined);
}

static Status adapters_export(void) {
    char path[PATH_MAX];

    /* For Inductor's C++ builds and intercepted compilers, which go through `oncecache cc`. */
    TRY(installed_path(path, "oncecache"));
    TRY(variable_set(PROGRAM_VARIABLE, path));
    return python_path_extend();
}

Status job_begin(oncecache_client *client) {
    char *job = client->endpoint.job;
    size_t size = strlen(job);
    uint8_t random[8];

    /* A nested job is named "outer.inner", so that its fetches count for the outer job too. */
    TRY(random_fill(random, sizeof random));
    if (size + 1 + 2 * sizeof random <= WORD_MAX)
        hex_encode(size > 0 ? stpcpy(job + size, ".") : job, random, sizeof random);
    TRY(variable_set("ONCECACHE_JOB", job));
    job_notices_create();
    /* Without the adapters the command still runs. */
    if (adapters_export() < 0)
        say("%s", error_message());
    return ONCECACHE_OK;
}

Status job_pin_daemon(const oncecache_client *client, const DaemonConn *conn) {
    char config[PATH_MAX];

    if (!*client->endpoint.socket) {
        TRY(variable_set(FOUND_SOCKET_VARIABLE, conn->path));
        TRY(user_config_find(config));
        TRY(variable_set(FOUND_CONFIG_VARIABLE, config));
    }
    return variable_set("ONCECACHE_SOCKET", conn->path);
}

void job_state_begin(oncecache_client *client, JobState **outer) {
    Endpoint *endpoint = &client->endpoint;
    DaemonState *known = endpoint_daemon(endpoint);
    const char *pinned = getenv("ONCECACHE_SOCKET");
    JobState *state;

    *outer = NULL;
    /* Without it, each worker finds out for itself, and the job still runs. */
    if (job_state_create(&state) < 0) {
        unsetenv(JOB_STATE_VARIABLE);
        state = job_state_new_private();
    }
    if (!state)
        return;
    state->daemon.liveness = known->liveness;
    state->socket_is_default = !*endpoint->socket;
    snprintf(state->socket, sizeof state->socket, "%s",
             *endpoint->socket || !pinned ? endpoint->socket : pinned);
    *outer = endpoint->job_state;
    endpoint->job_state = state;
}

void job_state_end(oncecache_client *client, JobState *outer) {
    JobState *state = client->endpoint.job_state;

    client_report(client);
    for (ClientCounter counter = 0; outer && counter < CLIENT_COUNTER_COUNT; counter++)
        outer->totals[counter] += state->totals[counter];
}

/*
 * Numbers among the options are mostly ranks, ports, seeds and dates, which change from run to run
 * and from host to host, and do not change what is compiled.
 */
static size_t routine_name(char **command, uint8_t name[ROUTINE_NAME_MAX]) {
    size_t used = 0;

    for (; *command; command++)
        for (size_t i = 0, size = strlen(*command); i <= size && used < ROUTINE_NAME_MAX; i++)
            if (!isdigit((unsigned char)(*command)[i]))
                name[used++] = (uint8_t)(*command)[i];
    return used;
}

Status job_prefetch(DaemonConn *conn, char **command) {
    AUTO(frame_clear) Frame reply = {0};
    Pb__Begin begin = PB__BEGIN__INIT;
    uint8_t name[ROUTINE_NAME_MAX];

    begin.routine = bytes_view(name, routine_name(command, name));
    begin.afresh = switch_is_on(getenv("ONCECACHE_RECOMPILE"));
    return daemon_conn_call(conn, REQUEST(BEGIN, begin, &begin), NULL, &reply);
}

Status marker_begin(Marker *file, const char *option, const char *variable) {
    const char *outer = getenv(variable), *folder = getenv("TMPDIR");

    TRY(path_format(file->outer, "%s", outer ? outer : ""));
    TRY(path_format(file->path, "%s/oncecache-marker-XXXXXX",
                    folder && folder[0] == '/' ? folder : "/tmp"));
    AUTO(close) int fd = mkstemp(file->path);
    if (fd < 0)
        return error_from_errno("--%s: cannot make %s", option, file->path);
    return variable_set(variable, file->path);
}

bool marker_is_set(const Marker *file) {
    struct stat found;
    return stat(file->path, &found) == 0 && found.st_size > 0;
}

void marker_end_cleanup(Marker *file) {
    if (marker_is_set(file))
        marker_file_mark(file->outer);
    if (*file->path)
        unlink(file->path);
    *file->path = 0;
}
