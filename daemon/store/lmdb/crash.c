#include "daemon/store/lmdb/crash.h"

#include <assert.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "daemon/runtime/allocate.h"

#define DAMAGE_MARK "is-damaged"
/* Replaces the marker file on a disk that takes no writes. */
#define DAMAGE_VARIABLE "ONCECACHED_STORE_IS_DAMAGED"
/* If a fresh store crashes this soon, re-executing would not help, and could loop. */
#define RESTART_INTERVAL_S 60

static const int fatal_signals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT};

static struct sigaction previous[NSIG];
static char program[PATH_MAX];
static char **arguments, **marked_environment;
static atomic_bool damage_inherited; /* DAMAGE_VARIABLE was set, and the store is still in place */
static atomic_int folder_fd = -1;
static _Atomic time_t set_aside_at;
static _Thread_local volatile sig_atomic_t in_lmdb;

/* Async-signal-safe. Returns if a restart would not help. */
static void restart_without_store(void) {
    int fd = openat(folder_fd, DAMAGE_MARK, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    bool marked = fd >= 0 && close(fd) == 0;

    if (!damage_inherited && time(NULL) - set_aside_at > RESTART_INTERVAL_S)
        execve(program, arguments, marked_environment + marked);
}

static void on_fatal_signal(int number, siginfo_t *info, void *context) {
    bool faulted = info->si_code > 0;
    bool aborted = number == SIGABRT && info->si_code == SI_TKILL && info->si_pid == getpid();

    (void)context;
    if (in_lmdb && (faulted || aborted) && folder_fd >= 0)
        restart_without_store();

    sigaction(number, &previous[number], NULL);
    /* A fault repeats when the handler returns, so a core dump or a sanitizer gets its address. */
    if (!faulted)
        raise(number);
}

void crash_guard_install(char **argv) {
    struct sigaction action = {.sa_sigaction = on_fatal_signal, .sa_flags = SA_SIGINFO};
    sigset_t none;
    size_t count = 0;

    arguments = argv;
    damage_inherited = getenv(DAMAGE_VARIABLE) != NULL;
    unsetenv(DAMAGE_VARIABLE);
    /* The handler cannot allocate. It passes this array with or without its first item. */
    while (environ[count])
        count++;
    marked_environment = allocate(count + 2, sizeof *marked_environment);
    marked_environment[0] = DAMAGE_VARIABLE "=1";
    memcpy(marked_environment + 1, environ, count * sizeof *environ);
    if (!realpath("/proc/self/exe", program))
        program[0] = '\0';
    for (size_t i = 0; i < COUNT_OF(fatal_signals); i++)
        sigaction(fatal_signals[i], &action, &previous[fatal_signals[i]]);
    /* A process that the handler executed inherits the handler's signal mask. */
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
}

bool crash_guard_watch(const Folder *folder) {
    folder_fd = folder ? folder->fd : -1;
    return folder && (damage_inherited || faccessat(folder->fd, DAMAGE_MARK, F_OK, 0) == 0);
}

void crash_guard_clear_mark(const Folder *folder) {
    set_aside_at = time(NULL);
    damage_inherited = false;
    unlinkat(folder->fd, DAMAGE_MARK, 0);
}

void crash_guard_enter(void) {
    assert(!in_lmdb);
    in_lmdb = true;
}

void crash_guard_leave(void) {
    in_lmdb = false;
}

_Noreturn void crash_on_damage(const char *cause) {
    log_error("the store is damaged and cannot be repaired: %s", cause);
    log_flush();
    crash_guard_enter();
    abort();
}
