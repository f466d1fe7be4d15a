/* Why a daemon does not start: the system service, and the user's own with its folder. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/exit.h"
#include "base/file_system.h"
#include "client/cli/doctor/checks.h"
#include "client/common/capture.h"

#define SYSTEMD_SECONDS_MAX 10
#define LOGGED_ERROR "oncecached: error: "

/* ---- The system service ---- */

/* The last line that the command prints, if it succeeds; or else an empty text. */
static void command_ask(char *const *command, char answer[ERROR_MESSAGE_SIZE]) {
    AUTO(capture_end) Capture capture = {0};

    *answer = '\0';
    if (capture_start(&capture, command, SYSTEMD_SECONDS_MAX) < 0)
        return;
    for (const char *line; (line = capture_line(&capture));)
        snprintf(answer, ERROR_MESSAGE_SIZE, "%s", line);
    if (capture_end(&capture) != 0)
        *answer = '\0';
}

static void service_ask(const char *property, char answer[ERROR_MESSAGE_SIZE]) {
    command_ask((char *[]){"systemctl", "show", "--value", "--property", (char *)property,
                           "oncecached.service", NULL},
                answer);
}

/* systemd's other results are a clean stop, or a crash after which it starts the daemon again. */
static bool result_is_failed_start(const char *result) {
    static const char *const results[] = {"exit-code", "resources", "start-limit-hit"};

    for (size_t i = 0; i < COUNT_OF(results); i++)
        if (strcmp(result, results[i]) == 0)
            return true;
    return false;
}

bool service_check(Report *report) {
    char answer[ERROR_MESSAGE_SIZE], logged[ERROR_MESSAGE_SIZE] = "";

    service_ask("Result", answer);
    if (!result_is_failed_start(answer))
        return false;
    service_ask("ExecMainStatus", answer);
    long exit_status = strtol(answer, NULL, 10);
    /* With any other status the daemon never ran, and its last error is an earlier start's. */
    if (exit_status == EXIT_USAGE || exit_status == EXIT_OTHER)
        command_ask((char *[]){"journalctl", "--system", "--quiet", "--boot", "--output=cat",
                               "--identifier=oncecached", "--priority=err", "--lines=1", NULL},
                    logged);
    report_add(report,
               (Finding){"service", HEALTH_PROBLEM,
                         "`sudo systemctl status oncecached` says why. Correct that, and run `sudo "
                         "systemctl restart oncecached`."},
               "the system service cannot start: %s",
               *logged                     ? logged
               : exit_status == EXIT_USAGE ? "its settings are bad"
                                           : "systemd says that it has failed");
    return true;
}

/* ---- The user's own daemon ---- */

void own_folder_examine(OwnFolder *own) {
    const char *folder = own->choice.folder;
    struct stat log;

    if (user_folder_choose(&own->choice) < 0 ||
        path_format(own->socket, "%s/" USER_SOCKET_NAME, folder) < 0 ||
        path_format(own->store, "%s/" USER_STORE_NAME, folder) < 0 ||
        path_format(own->log, "%s/log", folder) < 0)
        *own->socket = *own->store = *own->log = '\0';
    own->log_size = stat(own->log, &log) == 0 ? log.st_size : 0;
}

void own_folder_check(Report *report, const OwnFolder *own) {
    const FolderChoice *choice = &own->choice;
    FileSystem system = file_system_of(choice->folder);

    report_add(report, (Finding){"folder", HEALTH_OK}, "%s, on %s%s%s%s", choice->folder,
               system.name, system.in_memory ? ", where the store takes memory" : "",
               *choice->passed_over ? ", because " : "", choice->passed_over);
    if (*choice->left_behind)
        report_add(report,
                   (Finding){"folder", HEALTH_WARNING,
                             "To keep its entries, serve it with `oncecached --socket PATH --store "
                             "DIR`, and `export` and `import` them. Then delete it."},
                   "the store %s is no longer used", choice->left_behind);
}

/* The last error that the daemon has logged since own_folder_examine(), or an empty text. */
static void log_read_error(const OwnFolder *own, char error[ERROR_MESSAGE_SIZE]) {
    AUTO(fclose) FILE *log = fopen(own->log, "re");
    AUTO(free) char *line = NULL;
    size_t capacity = 0;
    struct stat file;

    *error = '\0';
    /* A log that has grown too large is emptied at the next start. */
    if (!log || fstat(fileno(log), &file) < 0 ||
        fseeko(log, file.st_size < own->log_size ? 0 : own->log_size, SEEK_SET) < 0)
        return;
    while (getline(&line, &capacity, log) > 0)
        if (strncmp(line, LOGGED_ERROR, strlen(LOGGED_ERROR)) == 0)
            snprintf(error, ERROR_MESSAGE_SIZE, "%.*s",
                     (int)strcspn(line + strlen(LOGGED_ERROR), "\n"), line + strlen(LOGGED_ERROR));
}

static bool store_is_locked(const char *store) {
    AUTO(close) int fd = open(store, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd >= 0 && flock(fd, LOCK_SH | LOCK_NB) < 0 && errno == EWOULDBLOCK;
}

bool own_start_check(Report *report, const OwnFolder *own) {
    char error[ERROR_MESSAGE_SIZE];

    if (store_is_locked(own->store)) {
        report_add(report,
                   (Finding){"socket", HEALTH_PROBLEM,
                             "Its disk may be slow. Read its log, and run this again."},
                   "your own daemon is slow to start or to stop: it holds %s, and does not listen",
                   own->store);
        return true;
    }
    log_read_error(own, error);
    if (*error)
        report_add(report, (Finding){"socket", HEALTH_PROBLEM, "Correct that, and run this again."},
                   "your own daemon cannot start: %s", error);
    return *error != '\0';
}
