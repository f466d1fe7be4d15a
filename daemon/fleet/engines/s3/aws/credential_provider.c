/*
 * The sources are tried in this order: fleet.credential_process, fleet.credentials_file, the
 * environment, ~/.aws/credentials and ~/.aws/config. A file may give keys, or a command that prints
 * them.
 *
 * They are read again shortly before the credentials expire, and after the server refuses them. If
 * an early refresh fails, the old credentials stay in use.
 *
 * A credential_process is polled, and never waited for under the lock. Many take longer than
 * fleet.timeout: the call that started such a process fails, but the process runs on, and a later
 * call gets its result. It is killed if it hangs or prints too much.
 */
#include "daemon/fleet/engines/s3/aws/credential_provider.h"

#include <assert.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <sys/types.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/descriptors.h"
#include "base/files.h"
#include "base/text.h"
#include "daemon/fleet/engines/common/network.h"
#include "daemon/fleet/engines/common/secret_file.h"

/* ---- Running a credential_process ---- */

typedef struct Process {
    pid_t pid; /* 0 if none runs */
    int fd;
    char *output;
    size_t size;
    uint64_t deadline;
} Process;

/* Discards stderr, which may hold secrets that must not reach the log. Returns an errno. */
static int redirect_stdio(posix_spawn_file_actions_t *actions, int output) {
    int error = posix_spawn_file_actions_adddup2(actions, output, STDOUT_FILENO);

    if (!error)
        error = posix_spawn_file_actions_addopen(actions, STDIN_FILENO, "/dev/null", O_RDWR, 0);
    if (!error)
        error = posix_spawn_file_actions_adddup2(actions, STDIN_FILENO, STDERR_FILENO);
    /* LMDB and libcurl both have descriptors without close-on-exec. */
    if (!error)
        error = descriptors_close_at_spawn(actions, STDERR_FILENO + 1);
    return error;
}

/*
 * Starts the command in its own process group, so that its children can be killed with it, and with
 * default signal handling. Returns an errno.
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

static Status process_start(Process *process, const char *command, uint64_t limit_ms) {
    AUTO(secret_text_free) char *output = secret_text_new();
    int ends[2];
    pid_t pid;

    assert(!process->pid);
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

/* Does nothing if no process runs. */
static void process_kill(Process *process) {
    if (!process->pid)
        return;
    kill(-process->pid, SIGKILL);
    kill(process->pid, SIGKILL);
    while (waitpid(process->pid, NULL, 0) < 0 && errno == EINTR)
        continue;
    process_clear(process);
}

/* Reads the output that has come. Returns false if there is too much. */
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

/* PENDING while the process runs. After any other result it is gone. */
static Status process_collect(Process *process, Credentials *credentials) {
    int wait_status = 0;
    /* Wait for the exit and not for EOF: it may have started an agent that keeps the pipe open. */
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

/* ---- The provider ---- */

/* A refresh starts this long before the credentials expire. */
#define REFRESH_LEAD_MS (UINT64_C(5) * 60 * 1000)
/*
 * The pause between early refreshes: some sources give the same credentials until their last
 * minute.
 */
#define REFRESH_PAUSE_MS 20000
/* A credential_process may take this many times fleet.timeout. */
#define PROCESS_TIMEOUT_FACTOR 15
#define PROCESS_POLL_MS 5

struct CredentialProvider {
    const Engine *engine;
    pthread_mutex_t lock; /* never held during a wait */
    Credentials credentials;
    uint64_t generation;
    bool valid;
    uint64_t refreshed_at;
    Process process;
};

Status credential_provider_new(const Engine *engine, CredentialProvider **provider) {
    if (!(*provider = calloc(1, sizeof **provider)))
        return error_no_memory();
    (*provider)->engine = engine;
    pthread_mutex_init(&(*provider)->lock, NULL);
    return ONCECACHE_OK;
}

void credential_provider_free(CredentialProvider *provider) {
    process_kill(&provider->process);
    pthread_mutex_destroy(&provider->lock);
    explicit_bzero(provider, sizeof *provider);
    free(provider);
}

/* ---- The sources, in their order ---- */

static Status credential_source_from_file(CredentialSource *source, const char *path,
                                          const char *profile) {
    AUTO(secret_text_free) char *text = NULL;

    TRY(secret_file_read(path, &text));
    return credential_source_from_profile(source, text, profile, path);
}

/* MISS also if there is no such file. */
static Status credential_source_from_home(CredentialSource *source, const char *variable,
                                          const char *name, const char *profile) {
    const char *path = getenv(variable), *home = getenv("HOME");
    char usual[PATH_MAX];

    if (!path || !*path) {
        if (!text_is_set(home))
            return ONCECACHE_MISS;
        TRY(path_format(usual, "%s/.aws/%s", home, name));
        path = usual;
    }
    return access(path, F_OK) < 0 ? ONCECACHE_MISS
                                  : credential_source_from_file(source, path, profile);
}

static Status credential_source_find(CredentialSource *source, const FleetSettings *settings) {
    const char *profile = settings->profile[0] ? settings->profile : getenv("AWS_PROFILE");
    Status status = ONCECACHE_MISS;

    if (!text_is_set(profile))
        profile = "default";
    if (settings->credential_process[0]) {
        memcpy(source->command, settings->credential_process, SETTING_TEXT_SIZE);
        return ONCECACHE_OK;
    }
    if (settings->credentials_file[0]) {
        status = credential_source_from_file(source, settings->credentials_file, profile);
        if (status != ONCECACHE_MISS)
            return status;
        return error_set(ONCECACHE_E_DENIED,
                         "%s has neither keys nor a credential_process under [%s]",
                         settings->credentials_file, profile);
    }
    if (!settings->profile[0])
        status = credentials_from_environment(&source->credentials);
    if (status == ONCECACHE_MISS)
        status = credential_source_from_home(source, "AWS_SHARED_CREDENTIALS_FILE", "credentials",
                                             profile);
    if (status == ONCECACHE_MISS)
        status = credential_source_from_home(source, "AWS_CONFIG_FILE", "config", profile);
    if (status != ONCECACHE_MISS)
        return status;
    return error_set(ONCECACHE_E_DENIED,
                     "no credentials for S3 (profile '%s'): set fleet.credentials_file or, for a "
                     "role or single sign-on, fleet.credential_process, such as "
                     "'aws configure export-credentials'",
                     profile);
}

/* ---- Refreshing ---- */

static bool credentials_valid_for(const Credentials *credentials, uint64_t ms) {
    return credentials->expires_at == 0 || calendar_ms() + ms < credentials->expires_at;
}

static void provider_store(CredentialProvider *provider, const Credentials *fresh) {
    const Credentials *old = &provider->credentials;

    if (strcmp(old->key_id, fresh->key_id) != 0 || strcmp(old->secret, fresh->secret) != 0 ||
        strcmp(old->token, fresh->token) != 0)
        provider->generation++;
    provider->credentials = *fresh;
    provider->valid = true;
}

/* Reads the sources, or polls the process. PENDING while that runs. */
static Status provider_refresh(CredentialProvider *provider) {
    const FleetSettings *settings = provider->engine->settings;
    AUTO(credential_source_wipe) CredentialSource source = {0};

    if (!provider->process.pid) {
        provider->refreshed_at = steady_ms();
        TRY(credential_source_find(&source, settings));
        if (source.command[0])
            TRY(process_start(&provider->process, source.command,
                              MIN(settings->timeout_ms, UINT32_MAX) * PROCESS_TIMEOUT_FACTOR));
    }
    if (provider->process.pid) {
        Status status = process_collect(&provider->process, &source.credentials);
        if (status != ONCECACHE_OK)
            return status;
    }
    /*
     * Keep them even if they seem expired: this host's clock may be wrong, and the server decides.
     */
    provider_store(provider, &source.credentials);
    return ONCECACHE_OK;
}

static Status provider_update(CredentialProvider *provider) {
    if (!provider->valid || !credentials_valid_for(&provider->credentials, 0))
        return provider_refresh(provider);
    if (provider->process.pid || (!credentials_valid_for(&provider->credentials, REFRESH_LEAD_MS) &&
                                  steady_ms() - provider->refreshed_at >= REFRESH_PAUSE_MS))
        provider_refresh(provider);
    return ONCECACHE_OK;
}

Status credential_provider_get(CredentialProvider *provider, uint64_t since,
                               Credentials *credentials, uint64_t *generation) {
    const struct timespec pause = timespec_from_ms(PROCESS_POLL_MS);

    for (;;) {
        pthread_mutex_lock(&provider->lock);
        Status status = provider_update(provider);
        *credentials = provider->credentials;
        *generation = provider->generation;
        pthread_mutex_unlock(&provider->lock);
        assert(status != ONCECACHE_OK || *generation > 0);
        if (status != ONCECACHE_PENDING)
            return status;
        TRY(network_check_timeout(provider->engine, "the credential_process", since));
        nanosleep(&pause, NULL);
    }
}

void credential_provider_invalidate(CredentialProvider *provider, uint64_t generation) {
    pthread_mutex_lock(&provider->lock);
    if (provider->generation == generation)
        provider->valid = false;
    pthread_mutex_unlock(&provider->lock);
}
