/* `doctor -- COMMAND`: runs a real launch line, and reports on each process that loads a framework.
 */
#include <fcntl.h>
#include <sys/wait.h>

#include "client/cli/doctor/checks.h"
#include "client/cli/run/workers.h"
#include "client/common/child.h"
#include "client/common/terminal.h"

#define VERDICT_SIZE ((size_t)2 * ERROR_MESSAGE_SIZE)

#define ANY_FRAMEWORK "JAX, torch, Triton, TensorFlow or CuTe DSL"

typedef struct Launch {
    Report *report;
    Workers workers;
    char last_advice[ERROR_MESSAGE_SIZE];
    int exec_pipe[2]; /* carries the child's errno, if the command cannot be run */
} Launch;

static json_t *worker_to_json(const Worker *worker) {
    bool has_loss = worker_lost(worker);
    bool is_unread = strcmp(worker->cause, CAUSE_UNREADABLE) == 0;
    json_t *names = json_array();

    for (size_t i = 0; !is_unread && i < COUNT_OF(frameworks); i++)
        if (worker->loaded & 1U << i)
            json_array_append_new(names, json_string(frameworks[i].name));
    return json_pack("{si ss so sb sb ss?}", "pid", worker->pid, "command", worker->command,
                     "frameworks", names, "adapter_active",
                     worker->active && !has_loss && !*worker->failure, "reached_daemon",
                     worker->reached, "cause",
                     has_loss               ? worker->cause
                     : *worker->failure     ? "adapter_failed"
                     : *worker->unreachable ? "no_daemon"
                                            : NULL);
}

/* Puts the verdict in `text`, and the fix, or nothing, in `advice`. */
static Health worker_judge(const Worker *worker, char text[VERDICT_SIZE],
                           char advice[ERROR_MESSAGE_SIZE]) {
    FILE *verdict = fmemopen(text, VERDICT_SIZE, "w");
    const Loss *loss = worker_loss(worker);
    const char *fix = NULL;
    Health health = HEALTH_PROBLEM;

    if (!verdict)
        return health;
    if (worker_lost(worker) && strcmp(loss->cause, CAUSE_UNREADABLE) == 0) {
        fprintf(verdict, "cannot be checked: %s", loss->why);
        fix = loss->advice;
        health = HEALTH_WARNING;
    } else if (worker_lost(worker)) {
        fprintf(verdict, "runs %s without the cache: %s",
                frameworks_phrase(worker_lost(worker)).text, loss->why);
        fix = loss->advice;
    } else if (*worker->failure) {
        fprintf(verdict, "could not load its adapter for %s", worker->failure);
        fix = "Run `oncecache doctor --python FILE` with that process's Python";
    } else if (*worker->unreachable) {
        fprintf(verdict, "has its adapter, but no daemon: %s", worker->unreachable);
        fix = "Let it keep ONCECACHE_SOCKET. In a container, mount the socket's folder";
    } else if (worker->reached) {
        fprintf(verdict, "has its adapter%s%s, and reached the daemon",
                worker->loaded ? " for " : "", frameworks_phrase(worker->loaded).text);
        health = HEALTH_OK;
    } else {
        fprintf(verdict, "imported %s and can find its adapter, but ended before using it",
                frameworks_phrase(worker->loaded).text);
        health = HEALTH_SKIPPED;
    }
    fclose(verdict);
    snprintf(advice, ERROR_MESSAGE_SIZE, "%s%s", fix ? fix : "", fix ? "." : "");
    return health;
}

static void worker_report(Launch *launch, Worker *worker) {
    char text[VERDICT_SIZE] = "", advice[ERROR_MESSAGE_SIZE] = "";
    Health health = worker_judge(worker, text, advice);
    json_t *list = launch->report->list;
    /* Eight ranks with one cause need the fix only once. */
    bool is_repeat = !list && strcmp(advice, launch->last_advice) == 0;

    report_add(launch->report, (Finding){"process", health, is_repeat ? NULL : advice}, "%s %s",
               worker_phrase(worker).text, text);
    if (list) {
        AUTO(json_decref) json_t *more = worker_to_json(worker);
        json_object_update(json_array_get(list, json_array_size(list) - 1), more);
    }
    memcpy(launch->last_advice, advice, sizeof advice);
    worker->is_reported = true;
}

static uint64_t workers_report(Launch *launch, bool has_ended) {
    uint64_t pause_ms = workers_update(&launch->workers);
    Worker *each;

    /* JSON is printed at the end, and has only the last word on each process. */
    for (size_t i = 0; (each = workers_at(&launch->workers, i)); i++) {
        bool is_known = worker_lost(each) ? worker_is_settled(each)
                                          : each->reached || *each->failure || *each->unreachable;
        if (!each->is_reported && (has_ended || (is_known && !launch->report->list)))
            worker_report(launch, each);
    }
    return pause_ms;
}

static uint64_t launch_watch(void *launch) {
    return workers_report(launch, false);
}

static void launch_exec_failed(void *context, int cause) {
    const Launch *launch = context;

    if (write(launch->exec_pipe[1], &cause, sizeof cause) < 0)
        say("cannot run the command: %s", strerror(cause));
}

/* At most one finding: a command that fails early is also the reason that no worker was seen. */
static void ending_report(const Launch *launch, const char *program, const ChildExit *ending) {
    Report *report = launch->report;
    char failure[64] = "";
    int cause;

    if (ending->interrupted)
        snprintf(failure, sizeof failure, "was interrupted");
    else if (WIFSIGNALED(ending->wait_status))
        snprintf(failure, sizeof failure, "was killed by signal %d", WTERMSIG(ending->wait_status));
    else if (ending->wait_status != 0)
        snprintf(failure, sizeof failure, "exited with status %d",
                 WEXITSTATUS(ending->wait_status));

    if (read(launch->exec_pipe[0], &cause, sizeof cause) == sizeof cause)
        report_add(report, (Finding){"command", HEALTH_PROBLEM}, "cannot run %s: %s", program,
                   strerror(cause));
    else if (*failure && launch->workers.list.count == 0)
        report_add(report, (Finding){"command", HEALTH_PROBLEM},
                   "%s %s before any process was seen to load " ANY_FRAMEWORK, program, failure);
    else if (*failure)
        report_add(report,
                   (Finding){"command", HEALTH_WARNING,
                             "Any process that it would have started later is not checked."},
                   "%s %s", program, failure);
    else if (launch->workers.list.count == 0)
        report_add(report,
                   (Finding){"command", HEALTH_PROBLEM,
                             "If its workers start on another host, in a container or from a "
                             "service, run this there, around the workers' own command."},
                   "no process was seen to load " ANY_FRAMEWORK);
}

Status launch_check(Report *report, oncecache_client *client, char **command) {
    Launch launch = {report};
    /* Standard output is the JSON's. */
    ChildSetup setup = {.out = report->list ? STDERR_FILENO : -1,
                        .err = -1,
                        .context = &launch,
                        .tick_ms = launch_watch,
                        .exec_failed = launch_exec_failed};
    ChildExit ending;

    TRY(variable_set(WORKER_CHECK_VARIABLE, "1"));
    if (pipe2(launch.exec_pipe, O_CLOEXEC | O_NONBLOCK) < 0)
        return error_from_errno("cannot start %s", command[0]);
    workers_begin(&launch.workers, client->endpoint.job, true);
    Status status = child_run_with(command, &setup, &ending);
    if (status >= 0) {
        (void)workers_report(&launch, true);
        ending_report(&launch, command[0], &ending);
    }
    close(launch.exec_pipe[0]);
    close(launch.exec_pipe[1]);
    workers_end_cleanup(&launch.workers);
    return status;
}
