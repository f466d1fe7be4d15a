/*
 * Starts the user's own daemon when no other answers. Many workers may try at once, so each takes a
 * lock on the daemon's folder and tries to connect again before it starts one. The daemon is
 * detached from the job: a new session, no inherited descriptors, and none of the job's limits that
 * it may lift (inherited_limits.c). It may exit at once because its predecessor still holds the
 * store, so the start is repeated for about two seconds.
 *
 * A job can have thousands of processes that would each start it again. So the file `restarts`
 * counts those starts, and allows only a few in a minute, and none for a minute after a failure.
 */
#include "client/common/autostart.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/default_paths.h"
#include "base/descriptors.h"
#include "base/exit.h"
#include "client/common/inherited_limits.h"

#define CONFIG_NAME "oncecache/oncecached.conf"
#define IDLE_EXIT "server.idle_exit=10min"
#define START_POLL_MS 5
/* A daemon that is stopping holds the store until its writes are done. */
#define START_RETRY_MS 250
#define START_ATTEMPTS 8
#define RESTARTS_MAX 5
#define LOG_SIZE_MAX MIB

typedef struct UserDaemon {
    char folder[PATH_MAX], socket[PATH_MAX], store[PATH_MAX], log[PATH_MAX], program[PATH_MAX],
        config[PATH_MAX], restarts[PATH_MAX];
} UserDaemon;

Status installed_path(char path[PATH_MAX], const char *relative) {
    char self[PATH_MAX];

    if (!realpath("/proc/self/exe", self))
        return error_from_errno("cannot find this program's folder");
    path_parent(self, self);
    for (; strncmp(relative, "../", 3) == 0; relative += 3)
        path_parent(self, self);
    return path_format(path, "%s/%s", self, relative);
}

Status user_config_find(char path[PATH_MAX]) {
    const char *folder = getenv("XDG_CONFIG_HOME"), *home = getenv("HOME");

    if (folder && folder[0] == '/')
        return path_format(path, "%s/" CONFIG_NAME, folder);
    return path_format(path, "%s/.config/" CONFIG_NAME, home ? home : "");
}

/*
 * Jobs often set HOME or XDG_CACHE_HOME for their own purposes, so they start the daemon with what
 * `run` found. They may also be on another host or under another uid, where that does not hold.
 */
static Status user_daemon_locate(const char *found_socket, UserDaemon *daemon) {
    const char *config = getenv(FOUND_CONFIG_VARIABLE);

    if (*found_socket && config && strcmp(found_socket, SYSTEM_SOCKET) != 0) {
        path_parent(daemon->folder, found_socket);
        if (user_folder_is_usable(daemon->folder))
            return path_format(daemon->config, "%s", config);
    }
    TRY(user_config_find(daemon->config));
    return user_folder_find(daemon->folder);
}

static Status user_daemon_find(const char *found_socket, UserDaemon *daemon) {
    TRY(user_daemon_locate(found_socket, daemon));
    TRY(path_format(daemon->socket, "%s/" USER_SOCKET_NAME, daemon->folder));
    TRY(path_format(daemon->store, "%s/" USER_STORE_NAME, daemon->folder));
    TRY(path_format(daemon->log, "%s/log", daemon->folder));
    TRY(path_format(daemon->restarts, "%s/restarts", daemon->folder));
    return installed_path(daemon->program, "oncecached");
}

/* It must not hold the job's terminal, pipes or folder, nor share the job's signals. */
static _Noreturn void daemon_main(const UserDaemon *daemon, int log, int alive) {
    int null = open("/dev/null", O_RDWR);
    sigset_t none;

    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    /* Copies, as the originals may be among the four numbers that they are moved to. */
    log = fcntl(log, F_DUPFD, 4);
    alive = fcntl(alive, F_DUPFD, 4);
    if (dup2(null, 0) < 0 || dup2(null, 1) < 0 || dup2(log, 2) < 0 || dup2(alive, 3) < 0 ||
        chdir("/") < 0)
        _exit(EXIT_OTHER);
    descriptors_close_from(4);
    inherited_limits_lift();
    execl(daemon->program, daemon->program, "--config-if-exists", daemon->config, "--socket",
          daemon->socket, "--store", daemon->store, "--set", IDLE_EXIT, (char *)NULL);
    _exit(EXIT_OTHER);
}

/* `*alive` reads as closed once the daemon has ended. */
static Status daemon_spawn(const UserDaemon *daemon, int *alive) {
    struct stat old;
    bool too_large = stat(daemon->log, &old) == 0 && (uint64_t)old.st_size > LOG_SIZE_MAX;
    AUTO(close)
    int log = open(daemon->log,
                   O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | (too_large ? O_TRUNC : 0), 0600);
    int ends[2];

    if (log < 0)
        return error_from_errno("cannot write %s", daemon->log);
    if (access(daemon->program, X_OK) < 0 || pipe2(ends, O_CLOEXEC) < 0)
        return error_from_errno("cannot start %s", daemon->program);
    AUTO(close) int written_end = ends[1];
    *alive = ends[0];

    /* Fork twice, so that the daemon is not our child. */
    pid_t middle = fork();
    if (middle < 0)
        return error_from_errno("cannot start %s", daemon->program);
    if (middle == 0) {
        if (setsid() >= 0 && fork() == 0)
            daemon_main(daemon, log, written_end);
        _exit(0);
    }
    waitpid(middle, NULL, 0);
    return ONCECACHE_OK;
}

/* OK, or PENDING if the daemon ended without ever listening. */
static Status daemon_start_once(oncecache_client *client, const UserDaemon *daemon,
                                uint64_t deadline, DaemonConn **conn) {
    AUTO(close) int alive = -1;

    TRY(daemon_spawn(daemon, &alive));
    for (bool ended = false; !ended;) {
        ended = poll(&(struct pollfd){.fd = alive, .events = POLLIN}, 1, START_POLL_MS) > 0;
        Status status = client_acquire(client, conn);
        if (status != ONCECACHE_E_UNAVAILABLE || steady_ms() >= deadline)
            return status;
    }
    return ONCECACHE_PENDING;
}

static Status daemon_start_repeatedly(oncecache_client *client, const UserDaemon *daemon,
                                      uint64_t deadline, DaemonConn **conn) {
    for (int attempt = 0; attempt < START_ATTEMPTS && steady_ms() < deadline; attempt++) {
        Status status = daemon_start_once(client, daemon, deadline, conn);
        if (status != ONCECACHE_PENDING)
            return status;
        poll(NULL, 0, START_RETRY_MS);
    }
    return error_set(ONCECACHE_E_UNAVAILABLE, "the daemon would not start; %s says why",
                     daemon->log);
}

/* The count is the file's size, which takes no space on a full disk, and lapses after a pause. */
static off_t restarts_read(const UserDaemon *daemon) {
    struct stat file;

    if (stat(daemon->restarts, &file) < 0)
        return 0;
    uint64_t at = timespec_ns(file.st_mtim) / NS_PER_MS, now = calendar_ms();
    return MAX(at, now) - MIN(at, now) < START_PAUSE_MS ? file.st_size : 0;
}

static void restarts_write(const UserDaemon *daemon, off_t count) {
    AUTO(close) int fd = open(daemon->restarts, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);

    if (fd >= 0 && ftruncate(fd, count) == 0)
        (void)futimens(fd, NULL);
}

static Status daemon_start(oncecache_client *client, const UserDaemon *daemon, bool limited,
                           DaemonConn **conn) {
    uint64_t deadline = time_after(steady_ms(), endpoint_start_limit(&client->endpoint));
    FolderChoice choice;

    if (access(daemon->store, F_OK) < 0 && user_folder_choose(&choice) >= 0 && *choice.left_behind)
        client_log_once(client, NOTICE_ALWAYS, ONCECACHE_LOG_WARNING,
                        "your cache starts empty in %s, because %s; `oncecache doctor` says how to "
                        "keep its entries",
                        choice.folder, choice.passed_over);
    TRY(user_folder_make(daemon->folder));
    /* The store's own lock already allows only one daemon; this one avoids needless starts. */
    AUTO(close) int turn = open(daemon->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    while (flock(turn, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK && steady_ms() < deadline)
        poll(NULL, 0, START_POLL_MS);

    Status status = client_acquire(client, conn);
    off_t restarts = limited ? restarts_read(daemon) : 0;
    if (status != ONCECACHE_E_UNAVAILABLE || restarts >= RESTARTS_MAX)
        return status;
    status = daemon_start_repeatedly(client, daemon, deadline, conn);
    restarts_write(daemon, status == ONCECACHE_E_UNAVAILABLE ? RESTARTS_MAX : restarts + limited);
    return status;
}

/* Whether the client would use the user's own daemon, and not by the user's explicit choice. */
static bool daemon_may_start(const oncecache_client *client, UserDaemon *daemon) {
    const char *socket = client->endpoint.socket, *found = getenv(FOUND_SOCKET_VARIABLE);

    if (*socket && !(found && strcmp(found, socket) == 0))
        return false;
    return user_daemon_find(socket, daemon) >= 0 &&
           (!*socket || strcmp(socket, daemon->socket) == 0);
}

static Status daemon_reach(oncecache_client *client, bool limited, DaemonConn **conn) {
    /* The library's way to start it is to run this very code. */
    char *starter = take(client->endpoint.starter);
    Status status = client_acquire(client, conn);
    UserDaemon daemon;

    if (status == ONCECACHE_E_UNAVAILABLE && !client->backoff_until &&
        daemon_may_start(client, &daemon))
        status = daemon_start(client, &daemon, limited, conn);
    client->endpoint.starter = starter;
    return status;
}

Status daemon_connect_or_start(oncecache_client *client, DaemonConn **conn) {
    return daemon_reach(client, false, conn);
}

void daemon_restart_if_idle(oncecache_client *client) {
    UserDaemon daemon;
    DaemonConn *conn;
    bool allowed = autostart_is_allowed(), limited = allowed || *client->endpoint.job;

    if (daemon_may_start(client, &daemon) && (allowed || access(daemon.store, F_OK) == 0) &&
        client_map_error(client, daemon_reach(client, limited, &conn)) >= 0)
        daemon_conn_close(conn);
}
