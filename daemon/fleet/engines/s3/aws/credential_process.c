#include "daemon/fleet/engines/s3/aws/credential_process.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "daemon/fleet/engines/common/secret_file.h"

/* What it prints to stderr may be secret, and the daemon's log is not. These return an errno. */
static int redirect_stdio(posix_spawn_file_actions_t *actions, int output) {
    int error = posix_spawn_file_actions_adddup2(actions, output, STDOUT_FILENO);

    if (!error)
        error = posix_spawn_file_actions_addopen(actions, STDIN_FILENO, "/dev/null", O_RDWR, 0);
    if (!error)
        error = posix_spawn_file_actions_adddup2(actions, STDIN_FILENO, STDERR_FILENO);
#if defined(__GLIBC__) && __GLIBC_MINOR__ >= 34
    /* LMDB and libcurl both have descriptors without close-on-exec. */
    if (!error)
        error = posix_spawn_file_actions_addclosefrom_np(actions, STDERR_FILENO + 1);
#endif
    return error;
}

/* In a group of its own, so that its children can be ended too, and without the daemon's signals.
 */
static int shell_spawn(pid_t *pid, const char *command, int output) {
    char *const arguments[] = {"sh", "-c", (char *)command, NULL};
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t none, all;

    sigemptyset(&none);
    sigfillset(&all);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF |
                                              POSIX_SPAWN_SETPGROUP);
    posix_spawn_file_actions_init(&actions);

    int error = redirect_stdio(&actions, output);
    if (!error)
        error = posix_spawn(pid, "/bin/sh", &actions, &attributes, arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return error;
}

Status process_start(Process *process, const char *command, uint64_t limit_ms) {
    AUTO(secret_text_free) char *output = secret_text_new();
    int ends[2];
    pid_t pid;

    if (!output)
        return error_no_memory();
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_from_errno("cannot run the credential_process");
    AUTO(close) int ours = ends[0];
    AUTO(close) int theirs = ends[1];
    if (fcntl(ours, F_SETFL, O_NONBLOCK) < 0 || (errno = shell_spawn(&pid, command, theirs)) != 0)
        return error_from_errno("cannot run the credential_process");
    *process =
        (Process){pid, take_fd(&ours), take(output), .deadline = time_after(steady_ms(), limit_ms)};
    return ONCECACHE_OK;
}

static void process_clear(Process *process) {
    close(process->fd);
    secret_text_free(process->output);
    *process = (Process){0};
}

void process_kill(Process *process) {
    if (!process->pid)
        return;
    kill(-process->pid, SIGKILL);
    kill(process->pid, SIGKILL);
    while (waitpid(process->pid, NULL, 0) < 0 && errno == EINTR)
        continue;
    process_clear(process);
}

/* Returns false once there is too much. */
static bool process_drain(Process *process) {
    for (size_t room; (room = SECRET_TEXT_SIZE - 1 - process->size) > 0;) {
        ssize_t size = read(process->fd, process->output + process->size, room);
        if (size <= 0)
            return true;
        process->size += (size_t)size;
    }
    return false;
}

static Status process_result(const Process *process, int wait_status, Credentials *credentials) {
    if (WIFSIGNALED(wait_status))
        return error_set(ONCECACHE_E_DENIED, "the credential_process died of signal %d",
                         WTERMSIG(wait_status));
    if (WEXITSTATUS(wait_status) != 0)
        return error_set(ONCECACHE_E_DENIED,
                         "the credential_process ended with status %d%s; run it as the daemon's "
                         "user to see why",
                         WEXITSTATUS(wait_status),
                         WEXITSTATUS(wait_status) == 127 ? " (not found)" : "");
    return credentials_from_json(credentials, process->output);
}

Status process_collect(Process *process, Credentials *credentials) {
    int wait_status = 0;
    /* Not the end of its output: it may have left an agent behind that holds the pipe. */
    bool ended = waitpid(process->pid, &wait_status, WNOHANG) != 0;
    bool fits = process_drain(process);

    if (ended) {
        Status status = process_result(process, wait_status, credentials);
        process_clear(process);
        return status;
    }
    if (fits && steady_ms() < process->deadline)
        return ONCECACHE_PENDING;
    process_kill(process);
    return error_set(ONCECACHE_E_DENIED, "the credential_process %s, and was ended",
                     fits ? "hangs" : "prints too much");
}
