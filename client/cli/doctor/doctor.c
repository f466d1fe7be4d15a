/* oncecache doctor: checks all that stands between a job and its hits, and says how to fix it. */
#include "base/switches.h"
#include "client/cli/doctor/checks.h"
#include "client/cli/query.h"
#include "client/cli/run/job_environment.h"
#include "client/common/command.h"

/* How many times longer than a job `doctor` waits, to tell a slow daemon from a frozen one. */
#define PATIENCE 10

enum {
    PYTHON
};

static void environment_check(Report *report, oncecache_client *client) {
    if (client->environment.status < 0)
        report_add(report,
                   (Finding){"settings", HEALTH_WARNING, "Correct the variable, or unset it."},
                   "%s", client->environment.message);
    client->environment.status = ONCECACHE_OK;
    if (client->wait_ms == 0)
        report_add(report, (Finding){"settings", HEALTH_WARNING, "Unset ONCECACHE_WAIT."},
                   "ONCECACHE_WAIT is 0, so workers compile side by side instead of waiting");
    if (*client->token)
        report_add(report, (Finding){"settings", HEALTH_WARNING, "Unset ONCECACHE_RECOMPILE."},
                   "ONCECACHE_RECOMPILE is set, so entries from other runs are compiled again");
}

static Status daemon_check(Report *report, oncecache_client *client) {
    AUTO(oncecache_client_free) oncecache_client *patient = NULL;
    AUTO(frame_clear) Frame reply = {0};

    TRY(oncecache_client_new(&patient));
    patient->endpoint.timeout_ms = MIN(client->endpoint.timeout_ms, INT_MAX) * PATIENCE;
    patient->endpoint.timeout_is_set = true;

    AUTO(daemon_conn_close) DaemonConn *conn = socket_check(report, client, patient);
    if (!conn)
        return ONCECACHE_OK;
    TRY(job_pin_daemon(client, conn));
    if (query_statistics(patient, false, false, &reply) < 0) {
        report_add(report,
                   (Finding){"versions", HEALTH_PROBLEM, "Restart the daemon, and read its log."},
                   "the daemon gives no report: %s", error_message());
        return ONCECACHE_OK;
    }
    /* The round trip makes a connection of its own, and the daemon may allow few. */
    daemon_conn_close(take(conn));
    statistics_check(report, frame_reply(&reply)->statistics);
    if (frame_reply(&reply)->statistics->fleet)
        fleet_report(report, patient);
    return round_trip_check(report, patient, client->endpoint.timeout_ms);
}

static int doctor(Invocation *invocation) {
    AUTO(json_decref) json_t *list = invocation->json ? json_array() : NULL;
    Report report = {.list = list};
    oncecache_client *client = invocation->client;
    const char *python = option_value(invocation, PYTHON);
    bool is_disabled = cache_is_disabled(), has_command = *invocation->operands;

    if (is_disabled)
        report_add(&report, (Finding){"settings", HEALTH_PROBLEM, "Unset " DISABLE_VARIABLE "."},
                   DISABLE_VARIABLE " is set, so jobs run without the cache");
    /* The other checks say whether the cache would work without it. */
    unsetenv(DISABLE_VARIABLE);
    client->endpoint.disabled = false;
    environment_check(&report, client);
    TRY(daemon_check(&report, client));
    TRY(job_begin(client));
    TRY(intercept_check(&report));
    if (python || !has_command)
        TRY(python_check(&report, python));
    if (has_command && is_disabled)
        report_add(&report, (Finding){"command", HEALTH_SKIPPED}, "not run, as the cache is off");
    else if (has_command)
        TRY(launch_check(&report, client, invocation->operands));
    if (list)
        TRY(json_print_whole(take(list)));
    return report.problems > 0 ? EXIT_MISS : EXIT_DONE;
}

const Command doctor_command = {
    .name = "doctor",
    .operands = "[-- COMMAND...]",
    .operand_count = OPERANDS_ARE_COMMAND,
    .summary = "Check that jobs can use the cache, and say how to fix it",
    .details = "It checks the socket, your rights, versions and space. It sends entries to the\n"
               "disk and back, and to the fleet and back, and removes them. It then checks that\n"
               "nvcc and NVRTC are intercepted, and that Python's adapters are active. Run it\n"
               "where the job runs: same user, container and environment. Like `run`, it starts\n"
               "a daemon of your own if there is none. It exits with 1 if it found a problem.\n\n"
               "With a COMMAND, it checks that launch line in place of Python. It runs COMMAND\n"
               "for real, as `run` would, and says of each process that loads a framework\n"
               "whether it has its adapter and reaches the daemon. It prints each as soon as it\n"
               "knows, and never stops COMMAND. For a long job, press Ctrl-C once the workers\n"
               "have started, or use `timeout`. With --json, COMMAND's output goes to stderr.",
    .example = "oncecache doctor\noncecache doctor --python .venv/bin/python\n"
               "oncecache doctor -- ./launch.sh --steps 1\n"
               "oncecache doctor -- timeout 2m torchrun --nproc-per-node 8 train.py",
    .options = {[PYTHON] = {"python", 0, OPTION_VALUE, "FILE", "the Python to check (python3)"}},
    .prints_data = true,
    .run = doctor,
};
