#include "daemon/store/lmdb/crash.h"

#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "daemon/runtime/allocate.h"

#define DAMAGE_MARK "is-damaged"
/* In place of the mark, on a disk that takes no writes. */
#define DAMAGE_VARIABLE "ONCECACHED_STORE_IS_DAMAGED"
#define CRASH_MARK "has-crashed"
/* LMDB can also spoil the heap, and the crash then comes elsewhere. Two of those count as damage.
 */
#define REPEAT_WINDOW_S 600

static const int fatal_signals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT};

static struct sigaction previous[NSIG];
static char program[PATH_MAX];
static char **arguments, **marked_environment;
static atomic_bool told_of_damage;
static atomic_int folder_fd = -1;
/* This process began with a fresh store, so starting again would not help and could loop. */
static _Atomic time_t forgiven_at;
static _Thread_local volatile sig_atomic_t depth;

/* Everything from here to the handler is async-signal-safe. */
static bool mark_leave(const char *name) {
    int fd = openat(folder_fd, name, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    return fd >= 0 && close(fd) == 0;
}

static bool crashed_lately(void) {
    struct stat mark;
    return fstatat(folder_fd, CRASH_MARK, &mark, 0) == 0 &&
           time(NULL) - mark.st_mtime < REPEAT_WINDOW_S;
}

static void restart_without_store(void) {
    bool marked = mark_leave(DAMAGE_MARK);

    if (!told_of_damage && time(NULL) - forgiven_at > REPEAT_WINDOW_S / 10)
        execve(program, arguments, marked_environment + marked);
}

static void on_fatal_signal(int number, siginfo_t *info, void *context) {
    /* One from another process, such as a watchdog's, says nothing about the store. */
    bool ours = info->si_code > 0 || info->si_pid == getpid();

    (void)context;
    if (ours && depth == 0 && !crashed_lately())
        mark_leave(CRASH_MARK);
    else if (ours && folder_fd >= 0)
        restart_without_store();

    sigaction(number, &previous[number], NULL);
    /* A fault comes again by itself, with its address, for a core or a sanitizer. */
    if (info->si_code <= 0)
        raise(number);
}

void crash_guard_install(char **argv) {
    struct sigaction action = {.sa_sigaction = on_fatal_signal, .sa_flags = SA_SIGINFO};
    sigset_t none;
    size_t count = 0;

    arguments = argv;
    told_of_damage = getenv(DAMAGE_VARIABLE) != NULL;
    unsetenv(DAMAGE_VARIABLE);
    /* The handler cannot allocate. It passes this with or without its first item. */
    while (environ[count])
        count++;
    marked_environment = allocate(count + 2, sizeof *marked_environment);
    marked_environment[0] = DAMAGE_VARIABLE "=1";
    memcpy(marked_environment + 1, environ, count * sizeof *environ);
    if (!realpath("/proc/self/exe", program))
        program[0] = '\0';
    for (size_t i = 0; i < COUNT_OF(fatal_signals); i++)
        sigaction(fatal_signals[i], &action, &previous[fatal_signals[i]]);
    /* A start from within the handler inherits its mask. */
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
}

bool crash_guard_watch(const Folder *folder) {
    folder_fd = folder ? folder->fd : -1;
    return folder && (told_of_damage || faccessat(folder->fd, DAMAGE_MARK, F_OK, 0) == 0);
}

void crash_guard_clear_marks(const Folder *folder) {
    forgiven_at = time(NULL);
    told_of_damage = false;
    unlinkat(folder->fd, DAMAGE_MARK, 0);
    unlinkat(folder->fd, CRASH_MARK, 0);
}

void crash_guard_enter(void) {
    depth++;
}

void crash_guard_leave(void) {
    depth--;
}

_Noreturn void crash_on_damage(const char *cause) {
    log_error("the store is beyond repair: %s", cause);
    crash_guard_enter();
    abort();
}
