/* oncecache doctor: checks all that stands between a job and its hits, and says how to fix it. */
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/default_paths.h"
#include "base/text.h"
#include "client/cli/format/format.h"
#include "client/cli/format/json.h"
#include "client/cli/query.h"
#include "client/cli/run/job_environment.h"
#include "client/common/autostart.h"
#include "client/common/capture.h"
#include "client/common/command.h"
#include "client/common/terminal.h"

enum {
    PYTHON
};

/* ---- The report, printed as it comes or kept for JSON ---- */

typedef enum Health {
    HEALTH_OK,
    HEALTH_SKIPPED,
    HEALTH_WARNING,
    HEALTH_PROBLEM,
} Health;

typedef struct Report {
    json_t *list; /* NULL to print them */
    size_t problems;
} Report;

/* `advice` says how to fix it, or is NULL. */
typedef struct Finding {
    const char *check;
    Health health;
    const char *advice;
} Finding;

static void report_add(Report *report, Finding finding, const char *format, ...) PRINTF_LIKE(3);
static void report_add(Report *report, Finding finding, const char *format, ...) {
    static const struct {
        const char *word;
        Style style;
    } looks[] = {
        [HEALTH_OK] = {"ok", STYLE_GOOD},
        [HEALTH_SKIPPED] = {"skipped", STYLE_FAINT},
        [HEALTH_WARNING] = {"warning", STYLE_WARNING},
        [HEALTH_PROBLEM] = {"problem", STYLE_BAD},
    };
    char text[2 * ERROR_MESSAGE_SIZE], advice[ERROR_MESSAGE_SIZE];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    text_copy_clean(text, sizeof text, text);
    text_copy_clean(advice, sizeof advice, finding.advice ? finding.advice : "");
    report->problems += finding.health == HEALTH_PROBLEM;
    if (report->list) {
        json_array_append_new(report->list, json_pack("{ss ss ss ss?}", "check", finding.check,
                                                      "state", looks[finding.health].word, "text",
                                                      text, "advice", *advice ? advice : NULL));
        return;
    }
    styled_print(looks[finding.health].style, "%-8s", looks[finding.health].word);
    printf("%-9s %s\n", finding.check, text);
    if (*advice)
        styled_print(STYLE_BOLD, "%18s%s\n", "", advice);
    fflush(stdout);
}

/* ---- Python: whether the adapters engage, in the environment of a job ---- */

/* Importing three frameworks from a cold network disk is slow. */
#define CHECK_SECONDS_MAX 300
#define EXIT_NOT_FOUND 127

/* False if the line does not come from oncecache.probe, since frameworks print too. */
static bool line_report(Report *report, const char *line) {
    AUTO(json_decref) json_t *found = json_loads(line, 0, NULL);
    const char *framework = json_string_value(json_object_get(found, "framework"));
    const char *version = json_string_value(json_object_get(found, "version"));
    const char *problem = json_string_value(json_object_get(found, "problem"));
    const char *advice = json_string_value(json_object_get(found, "advice"));

    if (!framework)
        return false;
    if (json_is_true(json_object_get(found, "engaged")))
        report_add(report, (Finding){framework, HEALTH_OK}, "%s compiles through the cache",
                   version ? version : "it");
    else if (!version)
        report_add(report, (Finding){framework, HEALTH_SKIPPED}, "not installed in this Python");
    else
        report_add(report, (Finding){framework, HEALTH_PROBLEM, advice},
                   "%s compiles without the cache: %s", version,
                   problem ? problem : "the adapter does not engage");
    return true;
}

/* MISS if there is no such program. */
static Status python_check_run(Report *report, const char *python) {
    static const char script[] =
        "import runpy, sys; print(sys.executable, sys.version.split()[0], flush=True); "
        "runpy.run_module('oncecache.probe', run_name='__main__')";
    AUTO(capture_end) Capture capture = {0};
    char *command[] = {(char *)python, "-c", (char *)script, NULL};
    char last[ERROR_MESSAGE_SIZE] = "";
    size_t reports = 0;

    TRY(capture_start(&capture, command, CHECK_SECONDS_MAX));
    const char *line = capture_line(&capture);
    if (line && line[0] == '/')
        report_add(report, (Finding){"python", HEALTH_OK}, "%s", line);
    for (; line; line = capture_line(&capture)) {
        if (line_report(report, line))
            reports++;
        else if (*line)
            snprintf(last, sizeof last, "%s", line);
    }
    int exit_status = capture_end(&capture);
    if (exit_status == EXIT_NOT_FOUND && !*last)
        return ONCECACHE_MISS;
    if (exit_status != 0 || reports == 0)
        report_add(report,
                   (Finding){"python", HEALTH_PROBLEM,
                             "The adapters need Python 3.10 or later, started without -I or -E "
                             "and with PYTHONPATH kept."},
                   "%s could not run the check: %s", python, *last ? last : "it printed nothing");
    return ONCECACHE_OK;
}

/* With a NULL `python`, the first on PATH. */
static Status python_check(Report *report, const char *python) {
    Status status = python_check_run(report, python ? python : "python3");

    if (status == ONCECACHE_MISS && !python)
        status = python_check_run(report, "python");
    if (status == ONCECACHE_MISS)
        report_add(report,
                   (Finding){"python", python ? HEALTH_PROBLEM : HEALTH_SKIPPED,
                             "Name your jobs' Python with --python."},
                   "there is no %s", python ? python : "Python on PATH");
    return status;
}

/* ---- The settings and the daemon ---- */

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

static const char *socket_advise(const oncecache_client *client, Status status) {
    const char *path = client->endpoint.socket;
    struct stat file;

    if (status == ONCECACHE_E_DENIED)
        return "Check ONCECACHE_NAMESPACE, or have the daemon's settings name you under `read` for "
               "it.";
    if (status == ONCECACHE_E_PROTOCOL)
        return "Restart the daemon after an upgrade, and check that the socket is oncecached's.";
    if (client->backoff_until > 0)
        return "The daemon is frozen or overloaded: see `systemctl status oncecached`, and restart "
               "it.";
    if (!*path)
        return "Make ~/.cache writable, or set XDG_CACHE_HOME, or set up the system service.";
    if (stat(path, &file) == 0 ? access(path, W_OK) < 0 : errno == EACCES)
        return "Give this user search rights on the socket's folders, and write rights on the "
               "socket.";
    if (stat(path, &file) < 0)
        return "Start the daemon, or mount its folder into this container, or unset "
               "ONCECACHE_SOCKET.";
    if (!S_ISSOCK(file.st_mode))
        return "ONCECACHE_SOCKET must name the socket itself.";
    return "Start the daemon. In a container, mount the socket's folder, as a restart replaces the "
           "socket.";
}

static DaemonConn *socket_check(Report *report, oncecache_client *client) {
    DaemonConn *conn = NULL;
    Status status = daemon_connect_or_start(client, &conn);

    if (status < 0) {
        Failure failure;
        failure_keep(&failure, status);
        report_add(report,
                   (Finding){status == ONCECACHE_E_DENIED ? "rights" : "socket", HEALTH_PROBLEM,
                             socket_advise(client, status)},
                   "%s", failure.message);
        return NULL;
    }
    bool system = strcmp(conn->path, SYSTEM_SOCKET) == 0, chosen = *client->endpoint.socket;
    report_add(report, (Finding){"socket", HEALTH_OK}, "%s, %s", conn->path,
               chosen   ? "from ONCECACHE_SOCKET"
               : system ? "the system's daemon"
                        : "your own daemon");
    if (!chosen && !system && access(SYSTEM_SOCKET, F_OK) == 0)
        report_add(report,
                   (Finding){"socket", HEALTH_WARNING, "Run `systemctl start oncecached.socket`."},
                   "the system's daemon does not answer at " SYSTEM_SOCKET);
    return conn;
}

static void daemon_check(Report *report, const Pb__Statistics *statistics) {
    const char *space = statistics->spaces[0]->space;

    if (strcmp(statistics->version, oncecache_version()) == 0)
        report_add(report, (Finding){"versions", HEALTH_OK},
                   "the daemon and this program are both %s", statistics->version);
    else
        report_add(report,
                   (Finding){"versions", HEALTH_WARNING,
                             "They work together. After an upgrade, restart the daemon."},
                   "the daemon is %s, and this program %s", statistics->version,
                   oncecache_version());
    if (statistics->may_publish)
        report_add(report, (Finding){"rights", HEALTH_OK}, "you may read and publish in %s", space);
    else
        report_add(report,
                   (Finding){"rights", HEALTH_WARNING,
                             "Have the daemon's settings name you under `publish` for it."},
                   "you may only read %s, so what misses is compiled by every worker, every time",
                   space);
}

static void space_check(Report *report, const Pb__Statistics *statistics) {
    const Pb__Counters *counters = statistics->spaces[0];
    uint64_t unwritten = counters_get(counters, COUNTER_UNWRITTEN),
             evictions = counters_get(counters, COUNTER_EVICTIONS);

    if (statistics->disk_is_full)
        report_add(report,
                   (Finding){"space", HEALTH_PROBLEM,
                             "Free some of that disk, move store.path, or lower store.min_free."},
                   "the store cannot grow, as its disk is nearly full");
    else
        report_add(report, (Finding){"space", HEALTH_OK}, "%s %s of %s, and the disk has room",
                   statistics->whole ? "the store uses" : "you use",
                   size_readable(statistics->store_used_bytes).text,
                   size_readable(statistics->store_max_size).text);
    if (unwritten > 0)
        report_add(report,
                   (Finding){"space", HEALTH_WARNING,
                             "The daemon's log says why. `oncecache stats --zero` forgets this."},
                   "writing an entry to disk has failed %s times", count_readable(unwritten).text);
    if (evictions >
        counters_get(counters, COUNTER_EVICTIONS_GC) + counters_get(counters, COUNTER_HITS))
        report_add(report,
                   (Finding){"space", HEALTH_WARNING, "Raise store.max_size or your quota."},
                   "there have been more evictions (%s) than hits", count_readable(evictions).text);
    if (counters_get(counters, COUNTER_DAMAGED) > 0)
        report_add(report,
                   (Finding){"store", HEALTH_WARNING,
                             "Check the disk, and run `oncecache verify --repair`."},
                   "%s failed their digests",
                   entries_readable(counters_get(counters, COUNTER_DAMAGED)).text);
}

static void fleet_check(Report *report, const Pb__FleetState *fleet, const Pb__Counters *counters) {
    uint64_t refused = counters_get(counters, COUNTER_FLEET_REFUSED);
    Finding finding = {"fleet", HEALTH_OK};

    if (!fleet->up)
        finding = (Finding){"fleet", HEALTH_PROBLEM,
                            "Check the engine and [fleet]. Under systemd, the daemon needs the "
                            "drop-in that allows the network."};
    else if (!fleet->leases)
        finding = (Finding){
            "fleet", HEALTH_WARNING,
            "Hosts that miss together each compile. Use a server that has conditional writes."};
    report_add(report, finding, "%s, %s", fleet->url, fleet_state_line(fleet).text);
    if (counters->unshared)
        report_add(report,
                   (Finding){"fleet", HEALTH_WARNING,
                             "Give the uid a name on this host, use a shared namespace, or see "
                             "fleet.match_users."},
                   "%s is not shared with other hosts", counters->space);
    if (refused > 0)
        report_add(report,
                   (Finding){"fleet", HEALTH_WARNING,
                             "Check that all hosts have the same fleet.secret_file."},
                   "%s were forged, moved or damaged", entries_readable(refused).text);
}

static void statistics_check(Report *report, oncecache_client *client) {
    AUTO(frame_clear) Frame reply = {0};

    if (query_statistics(client, false, false, &reply) < 0) {
        report_add(report,
                   (Finding){"versions", HEALTH_PROBLEM, "Restart the daemon, and read its log."},
                   "the daemon gives no report: %s", error_message());
        return;
    }
    daemon_check(report, frame_reply(&reply)->statistics);
    space_check(report, frame_reply(&reply)->statistics);

    const Pb__Statistics *statistics = frame_reply(&reply)->statistics;
    if (statistics->fleet)
        fleet_check(report, statistics->fleet, statistics->spaces[0]);
}

static int doctor(Invocation *invocation) {
    AUTO(json_decref) json_t *list = invocation->json ? json_array() : NULL;
    Report report = {.list = list};
    oncecache_client *client = invocation->client;

    environment_check(&report, client);
    AUTO(daemon_conn_close) DaemonConn *conn = socket_check(&report, client);
    if (conn) {
        statistics_check(&report, client);
        TRY(job_pin_daemon(client, conn));
    }
    TRY(job_begin(client));
    TRY(python_check(&report, option_value(invocation, PYTHON)));
    if (list)
        TRY(json_print_whole(take(list)));
    return report.problems > 0 ? EXIT_MISS : EXIT_DONE;
}

const Command doctor_command = {
    .name = "doctor",
    .operands = "",
    .summary = "Check that jobs can use the cache, and say how to fix it",
    .details = "It checks the socket, your rights, versions and space, and asks Python whether\n"
               "the adapters really engage. Run it where the job runs: same user, container and\n"
               "environment. Like `run`, it starts a daemon of your own if there is none. The\n"
               "exit status is 1 if it found a problem.",
    .example = "oncecache doctor\noncecache doctor --python .venv/bin/python",
    .options = {[PYTHON] = {"python", 0, OPTION_VALUE, "FILE", "the Python to check (python3)"}},
    .prints_data = true,
    .run = doctor,
};
