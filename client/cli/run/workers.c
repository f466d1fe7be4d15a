#include "client/cli/run/workers.h"

#include <fcntl.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "client/cli/run/worker_scan.h"
#include "client/lib/job_state.h"

#define READ_PAUSE_MS 2000
#define SCAN_PAUSE_MS 100
/* On a host with many processes, scans take at most this share of a core. */
#define SCAN_SHARE 50
#define SETTLE_MS 10000
#define COMMAND_IN_LINE_MAX 72

#define JAX_ONLY (1U << 0)
#define ALL_BUT_JAX (((1U << COUNT_OF(frameworks)) - 1) & ~JAX_ONLY)

enum {
    FIELD_EVENT,
    FIELD_JOB,
    FIELD_FRAMEWORK,
    FIELD_DETAIL,
    FIELD_PID,
    FIELD_COMMAND,
    FIELD_COUNT
};

#define OR_INSTALL ", or install the oncecache wheel in that Python and call oncecache.install()"

/* The last also stands for a cause that a later version has written. */
static const Loss losses[] = {
    {CAUSE_ISOLATED, "Python was started with -I, and so ignores PYTHONPATH",
     "Leave out -I" OR_INSTALL},
    {CAUSE_IGNORES_ENVIRONMENT, "Python was started with -E, and so ignores PYTHONPATH",
     "Leave out -E" OR_INSTALL},
    {CAUSE_NO_SITE, "Python was started with -S, and so skips oncecache's sitecustomize",
     "Leave out -S, or call oncecache.install()"},
    {CAUSE_OLD_PYTHON, "its Python is older than 3.10", "Use Python 3.10 or later"},
    {CAUSE_SITECUSTOMIZE, "another sitecustomize ran in place of oncecache's",
     "Put your folder after $PYTHONPATH, or call oncecache.install()"},
    {CAUSE_TORCH_AUTOLOAD, "TORCH_DEVICE_BACKEND_AUTOLOAD turns torch's plugins off",
     "Unset it, or call oncecache.install()"},
    {CAUSE_TRITON_IN_TREE, "TRITON_BACKENDS_IN_TREE turns Triton's plugins off",
     "Unset it, or call oncecache.install()"},
    {CAUSE_CLEARED, "its launcher cleared the environment, as `env -i` and sudo do",
     "Put `oncecache run --` after that launcher"},
    {CAUSE_PATH_UNRESTORED,
     "PYTHONPATH was replaced, and interception is off or LD_PRELOAD was too",
     "Keep the old value, as in PYTHONPATH=src:$PYTHONPATH"},
    {CAUSE_DISABLED, "ONCECACHE_DISABLE is set", "Unset it where the job sets it", true},
    {CAUSE_UNREADABLE, "it belongs to another user, or its memory may not be read",
     "If it compiles, put `oncecache run --` after the sudo or su that starts it", true},
    {CAUSE_PATH, "oncecache's folder is not on its sys.path",
     "Keep the old PYTHONPATH, as in PYTHONPATH=src:$PYTHONPATH" OR_INSTALL},
};

const Loss *worker_loss(const Worker *worker) {
    const Loss *loss = losses;

    while (loss < &losses[COUNT_OF(losses) - 1] && strcmp(loss->cause, worker->cause) != 0)
        loss++;
    return loss;
}

void workers_begin(Workers *workers, const char *job, bool scans) {
    AUTO(close) int fd = job_file_open(WORKER_LOG_VARIABLE, WORKER_LOG_PREFIX);

    *workers = (Workers){.is_nested = fd >= 0, .scans = scans};
    snprintf(workers->job, sizeof workers->job, "%s", job);
    /* An enclosing job's log is named again, as this process may outlive that job's `run`. */
    if (job_file_export(WORKER_LOG_VARIABLE, WORKER_LOG_PREFIX, &fd) < 0 ||
        !(workers->log = fdopen(fd, "r"))) {
        unsetenv(WORKER_LOG_VARIABLE);
        return;
    }
    workers->read_to = lseek(take_fd(&fd), 0, SEEK_END);
}

void workers_end_cleanup(Workers *workers) {
    fclose_cleanup(&workers->log);
    vector_clear_cleanup(&workers->list);
}

Worker *workers_find(const Workers *workers, pid_t pid) {
    for (size_t i = workers->list.count; i-- > 0;)
        if (workers_at(workers, i)->pid == pid)
            return workers_at(workers, i);
    return NULL;
}

Worker *workers_add(Workers *workers, pid_t pid, const char *command) {
    Worker *known = workers_find(workers, pid), worker = {.pid = pid};

    if (known)
        return known;
    text_copy_clean(worker.command, sizeof worker.command, command);
    for (size_t end = strlen(worker.command); end > 0 && worker.command[end - 1] == ' '; end--)
        worker.command[end - 1] = '\0';
    if (vector_append(&workers->list, &worker, sizeof worker) < 0)
        return NULL;
    return workers_at(workers, workers->list.count - 1);
}

void worker_lose(Worker *worker, FrameworkSet set, const char *cause) {
    worker->loaded |= set;
    if (!(set & ~worker->lost))
        return;
    if (!worker_lost(worker)) {
        text_copy_clean(worker->cause, sizeof worker->cause, cause);
        worker->changed_at = steady_ms();
        worker->is_reported = false;
    }
    worker->lost |= set;
}

bool worker_is_settled(const Worker *worker) {
    return !worker_lost(worker) || steady_ms() >= worker->changed_at + SETTLE_MS;
}

static FrameworkSet frameworks_named(const char *name) {
    for (size_t i = 0; i < COUNT_OF(frameworks); i++)
        if (strcmp(frameworks[i].name, name) == 0)
            return 1U << i;
    return strcmp(name, "*") == 0 ? ALL_BUT_JAX : 0;
}

/* A nested job is named "outer.inner". */
static bool job_is_ours(const Workers *workers, const char *job) {
    size_t size = strlen(workers->job);

    return !workers->is_nested ||
           (strncmp(job, workers->job, size) == 0 && (job[size] == '\0' || job[size] == '.'));
}

static void record_apply(Worker *worker, char *const fields[FIELD_COUNT]) {
    const char *event = fields[FIELD_EVENT], *detail = fields[FIELD_DETAIL];
    FrameworkSet set = frameworks_named(fields[FIELD_FRAMEWORK]);

    if (strcmp(event, "hooked") == 0) {
        worker->loaded |= set;
    } else if (strcmp(event, "lost") == 0) {
        worker_lose(worker, set, detail);
    } else if (strcmp(event, "active") == 0) {
        worker->active |= set;
        worker->loaded |= set & JAX_ONLY;
    } else if (strcmp(event, "reached") == 0) {
        worker->reached = true;
    } else if (strcmp(event, "unreachable") == 0 && !*worker->unreachable) {
        text_copy_clean(worker->unreachable, sizeof worker->unreachable, detail);
        worker->is_reported = false;
    } else if (strcmp(event, "failed") == 0 && !*worker->failure) {
        snprintf(worker->failure, sizeof worker->failure, "%s: %s", fields[FIELD_FRAMEWORK],
                 detail);
        text_copy_clean(worker->failure, sizeof worker->failure, worker->failure);
        worker->is_reported = false;
    }
}

static void record_read(Workers *workers, char *line) {
    char *fields[FIELD_COUNT];

    for (size_t i = 0; i < FIELD_COUNT; i++)
        if (!(fields[i] = strsep(&line, "\t\n")))
            return;
    pid_t pid = (pid_t)strtol(fields[FIELD_PID], NULL, 10);
    bool is_kept = workers->scans || strcmp(fields[FIELD_EVENT], "lost") == 0 ||
                   strcmp(fields[FIELD_EVENT], "failed") == 0;
    if (!job_is_ours(workers, fields[FIELD_JOB]))
        return;
    Worker *worker =
        is_kept ? workers_add(workers, pid, fields[FIELD_COMMAND]) : workers_find(workers, pid);
    if (worker)
        record_apply(worker, fields);
}

static void log_read(Workers *workers) {
    AUTO(free) char *line = NULL;
    size_t capacity = 0;

    if (!workers->log || fseeko(workers->log, workers->read_to, SEEK_SET) < 0)
        return;
    for (ssize_t size;
         (size = getline(&line, &capacity, workers->log)) > 0 && line[size - 1] == '\n';) {
        workers->read_to += size;
        record_read(workers, line);
    }
}

uint64_t workers_update(Workers *workers) {
    uint64_t began = clock_ns(CLOCK_THREAD_CPUTIME_ID);

    log_read(workers);
    if (!workers->scans)
        return READ_PAUSE_MS;
    workers_scan(workers);
    return MAX(SCAN_PAUSE_MS, (clock_ns(CLOCK_THREAD_CPUTIME_ID) - began) * SCAN_SHARE / NS_PER_MS);
}

Phrase frameworks_phrase(FrameworkSet set) {
    Phrase phrase = {""};
    char *end = phrase.text;

    for (size_t i = 0; i < COUNT_OF(frameworks); i++)
        if (set & 1U << i)
            end = stpcpy(stpcpy(end, end == phrase.text ? ""
                                     : set >> (i + 1)   ? ", "
                                                        : " and "),
                         frameworks[i].name);
    return phrase;
}

Phrase worker_phrase(const Worker *worker) {
    const char *slash = memrchr(worker->command, '/', strcspn(worker->command, " "));
    const char *command = slash ? slash + 1 : worker->command;
    char shown[COMMAND_IN_LINE_MAX + 1];
    Phrase phrase;

    text_copy_clean(shown, sizeof shown, command);
    snprintf(phrase.text, sizeof phrase.text, "pid %d (%s%s)", worker->pid, shown,
             strlen(shown) < strlen(command) ? "..." : "");
    return phrase;
}
