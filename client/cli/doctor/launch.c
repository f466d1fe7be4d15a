/* `doctor -- COMMAND`: runs a real launch line, and reports on each process that loads a framework.
 */
#include <sys/wait.h>

#include "client/cli/doctor/checks.h"
#include "client/cli/run/workers.h"
#include "client/common/child.h"

#define VERDICT_SIZE ((size_t)2 * ERROR_MESSAGE_SIZE)

typedef struct Launch {
    Report *report;
    Workers workers;
    char last_advice[ERROR_MESSAGE_SIZE];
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

static void ending_report(Report *report, const char *program, const ChildExit *ending) {
    Finding failed = {"command", HEALTH_WARNING,
                      "Any process that it would have started later is not checked."};

    if (ending->interrupted)
        report_add(report, failed, "%s was interrupted", program);
    else if (WIFSIGNALED(ending->wait_status))
        report_add(report, failed, "%s was killed by signal %d", program,
                   WTERMSIG(ending->wait_status));
    else if (ending->wait_status != 0)
        report_add(report, failed, "%s exited with status %d", program,
                   WEXITSTATUS(ending->wait_status));
}

Status launch_check(Report *report, oncecache_client *client, char **command) {
    Launch launch = {report};
    /* Standard output is the JSON's. */
    ChildSetup setup = {.out = report->list ? STDERR_FILENO : -1,
                        .err = -1,
                        .context = &launch,
                        .tick_ms = launch_watch};
    ChildExit ending;

    TRY(variable_set(WORKER_CHECK_VARIABLE, "1"));
    workers_begin(&launch.workers, client->endpoint.job, true);
    Status status = child_run_with(command, &setup, &ending);
    if (status >= 0) {
        (void)workers_report(&launch, true);
        ending_report(report, command[0], &ending);
    }
    if (status >= 0 && launch.workers.list.count == 0)
        report_add(report,
                   (Finding){"command", HEALTH_PROBLEM,
                             "If its workers start on another host, in a container or from a "
                             "service, run this there, around the workers' own command."},
                   "no process was seen to load JAX, torch, Triton, TensorFlow or CuTe DSL");
    workers_end_cleanup(&launch.workers);
    return status;
}
