#include "client/cli/run/worker_scan.h"

#include <dirent.h>
#include <errno.h>

#include "base/cleanup.h"
#include "base/files.h"
#include "client/preload/preload.h"

DEFINE_CLEANUP(DIR *, closedir)

typedef struct Process {
    pid_t pid, parent;
    bool is_python;
} Process;

/* The strings of /proc/PID/environ or cmdline. One more NUL follows the last. */
typedef struct Strings {
    char *text;
    size_t size;
} Strings;

static void strings_clear_cleanup(Strings *strings) {
    free(strings->text);
}

static FILE *process_open(pid_t pid, const char *name) {
    char path[64];

    snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
    return fopen(path, "re");
}

/* False, with errno set, if the file cannot be opened. */
static bool strings_read(pid_t pid, const char *name, Strings *strings) {
    AUTO(fclose) FILE *file = process_open(pid, name);
    FILE *copy = file ? open_memstream(&strings->text, &strings->size) : NULL;
    char piece[4096];

    for (size_t size; copy && (size = fread(piece, 1, sizeof piece, file)) > 0;)
        fwrite(piece, 1, size, copy);
    return copy && fclose(copy) == 0;
}

/* Takes NULL for the first, and gives NULL after the last. */
static const char *strings_next(const Strings *strings, const char *previous) {
    size_t at = previous ? (size_t)(previous - strings->text) + strlen(previous) + 1 : 0;

    return at < strings->size ? strings->text + at : NULL;
}

static const char *variable_find(const Strings *environment, const char *name) {
    size_t size = strlen(name);

    for (const char *each = NULL; (each = strings_next(environment, each));)
        if (strncmp(each, name, size) == 0 && each[size] == '=')
            return each + size + 1;
    return NULL;
}

/* setproctitle() moves the environment elsewhere, and fills its place with NULs. */
static bool environment_is_overwritten(const Strings *environment) {
    for (const char *each = NULL; (each = strings_next(environment, each));)
        if (!strchr(each, '='))
            return true;
    return false;
}

/* Whether Python's own options have that letter. */
static bool python_has_flag(const Strings *command, char flag) {
    const char *word = strings_next(command, NULL);

    while (word && (word = strings_next(command, word)) && word[0] == '-' && word[1] != '-') {
        const char *with_value = word + strcspn(word, "cmWX");
        if (memchr(word, flag, (size_t)(with_value - word)))
            return true;
        if (*with_value == 'c' || *with_value == 'm')
            break;
        if (*with_value && !with_value[1])
            word = strings_next(command, word);
    }
    return false;
}

/*
 * Why a process would be without its adapter, or NULL if it has it or can speak for itself.
 * `*wheel_helps` says that a wheel in its Python would make up for that.
 */
static const char *loss_find(const Strings *environment, const Strings *command,
                             bool *wheel_helps) {
    const char *preloads = variable_find(environment, "LD_PRELOAD"),
               *path = variable_find(environment, "PYTHONPATH"),
               *ours = variable_find(environment, PYTHON_FOLDER_VARIABLE);

    *wheel_helps = false;
    if (environment_is_overwritten(environment))
        return NULL;
    if (switch_is_on(variable_find(environment, DISABLE_VARIABLE)))
        return CAUSE_DISABLED;
    if (!variable_find(environment, "ONCECACHE_JOB") &&
        !switch_is_on(variable_find(environment, INSTALLED_VARIABLE)))
        return CAUSE_CLEARED;
    if (preloads && strstr(preloads, PRELOAD_NAME) &&
        preload_is_on(variable_find(environment, INTERCEPT_VARIABLE), NULL))
        return NULL;
    *wheel_helps = true;
    if (python_has_flag(command, 'I'))
        return CAUSE_ISOLATED;
    if (python_has_flag(command, 'E'))
        return CAUSE_IGNORES_ENVIRONMENT;
    return ours && !(path && strstr(path, ours)) ? CAUSE_PATH_UNRESTORED : NULL;
}

/* `folder` is the framework's site-packages, and has that length. */
static bool wheel_is_beside(pid_t pid, const char *folder, ptrdiff_t length) {
    char path[PATH_MAX];

    return path_format(path, "/proc/%d/root%.*s/oncecache_hooks", pid, (int)length, folder) >= 0 &&
           access(path, F_OK) == 0;
}

static FrameworkSet frameworks_mapped(pid_t pid, bool wheel_helps) {
    AUTO(fclose) FILE *maps = process_open(pid, "maps");
    AUTO(free) char *line = NULL;
    size_t capacity = 0;
    FrameworkSet set = 0;

    while (maps && getline(&line, &capacity, maps) > 0) {
        const char *path = strchr(line, '/'), *found;
        for (size_t i = 0; path && i < COUNT_OF(frameworks); i++) {
            if (!(found = strstr(path, frameworks[i].file)))
                continue;
            if (wheel_helps && wheel_is_beside(pid, path, found - path))
                return 0;
            set |= 1U << i;
        }
    }
    return set;
}

static void process_examine(Workers *workers, Process process) {
    AUTO(strings_clear) Strings command = {0};
    AUTO(strings_clear) Strings environment = {0};
    const char *cause = CAUSE_UNREADABLE;
    FrameworkSet set = 0;
    bool wheel_helps;

    if (workers_find(workers, process.pid) || !strings_read(process.pid, "cmdline", &command) ||
        command.size == 0)
        return;
    if (strings_read(process.pid, "environ", &environment)) {
        cause = loss_find(&environment, &command, &wheel_helps);
        if (!cause || !(set = frameworks_mapped(process.pid, wheel_helps)))
            return;
    } else if (errno != EACCES || !process.is_python) {
        return;
    }

    for (size_t i = 0; i + 1 < command.size; i++)
        if (!command.text[i])
            command.text[i] = ' ';
    /* A fork, such as a data loader, has whatever its parent has. */
    const Worker *parent = workers_find(workers, process.parent);
    if (parent && strncmp(parent->command, command.text, strlen(parent->command)) == 0)
        return;
    Worker *worker = workers_add(workers, process.pid, command.text);
    if (worker)
        worker_lose(worker, set ? set : ~0U, cause);
}

static bool process_read(const char *name, Process *process) {
    char line[256];

    process->pid = (pid_t)strtol(name, NULL, 10);
    AUTO(fclose) FILE *file = process->pid > 0 ? process_open(process->pid, "stat") : NULL;
    /* "PID (NAME) STATE PARENT ..." */
    const char *rest = file && fgets(line, sizeof line, file) ? strrchr(line, ')') : NULL;
    if (!rest || strlen(rest) < sizeof ") S ")
        return false;
    process->parent = (pid_t)strtol(rest + strlen(") S "), NULL, 10);
    process->is_python = strstr(line, "(python") != NULL;
    return true;
}

void workers_scan(Workers *workers) {
    AUTO(vector_clear) Vector list = {0};
    AUTO(closedir) DIR *folder = opendir("/proc");
    Process process;

    /* Not getpid(), as /proc may belong to an outer pid namespace. */
    char self[16] = "";
    if (!folder || readlink("/proc/self", self, sizeof self - 1) < 0)
        return;
    for (const struct dirent *item; (item = readdir(folder));)
        if (process_read(item->d_name, &process) &&
            vector_append(&list, &process, sizeof process) < 0)
            return;

    /* Descendants move to the front, parents first. */
    Process *all = list.items;
    pid_t parent = (pid_t)strtol(self, NULL, 10);
    for (size_t found = 0, next = 0;; parent = all[next++].pid) {
        for (size_t i = found; i < list.count; i++)
            if (all[i].parent == parent) {
                process = all[i];
                all[i] = all[found];
                all[found++] = process;
                process_examine(workers, process);
            }
        if (next == found)
            return;
    }
}
