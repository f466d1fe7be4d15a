/*
 * fork() would copy the page tables of a process of many gigabytes, and run its libraries' fork
 * handlers. posix_spawn() does neither, but its child sends SIGCHLD, and turns up in the program's
 * own calls to wait(). So a middle process calls posix_spawn() and exits at once, which leaves the
 * starter to init. The middle process shares our memory, and is cloned with no exit signal, which
 * also hides it from an ordinary wait().
 */
#include "client/lib/starter.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "base/default_paths.h"
#include "base/files.h"
#include "base/switches.h"

#define STACK_SIZE (256 * KIB)

/* glibc's other name for clone(). ThreadSanitizer takes clone() for a fork, and then goes wrong. */
extern __typeof__(clone) clone_directly __asm__("__clone");

typedef struct Launch {
    const char *program;
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    int error;
} Launch;

static int middle_main(void *context) {
    Launch *launch = context;
    char *arguments[] = {(char *)launch->program, STARTER_OPTION, NULL};

    launch->error = posix_spawn(&(pid_t){0}, launch->program, &launch->actions, &launch->attributes,
                                arguments, environ);
    return 0;
}

/* Returns 0, or an error number. */
static int middle_run(Launch *launch) {
    AUTO(free) char *stack = malloc(STACK_SIZE);
    sigset_t all, previous;

    if (!stack)
        return ENOMEM;
    /* The program's signal handlers must not run in the middle process. */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    pid_t middle = clone_directly(middle_main, stack + STACK_SIZE, CLONE_VM | CLONE_VFORK, launch);
    if (middle < 0)
        launch->error = errno;
    else
        waitpid(middle, NULL, __WCLONE);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return launch->error;
}

/* The starter gets none of the worker's streams or signal settings, and closes its other files. */
static bool launch_prepare(Launch *launch, int output) {
    posix_spawn_file_actions_t *actions = &launch->actions;
    posix_spawnattr_t *attributes = &launch->attributes;
    sigset_t all, none;

    sigfillset(&all);
    sigemptyset(&none);
    return posix_spawn_file_actions_adddup2(actions, output, STDOUT_FILENO) == 0 &&
           posix_spawn_file_actions_addopen(actions, STDIN_FILENO, "/dev/null", O_RDWR, 0) == 0 &&
           posix_spawn_file_actions_adddup2(actions, STDIN_FILENO, STDERR_FILENO) == 0 &&
           posix_spawnattr_setsigdefault(attributes, &all) == 0 &&
           posix_spawnattr_setsigmask(attributes, &none) == 0 &&
           posix_spawnattr_setflags(attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGDEF |
                                                    POSIX_SPAWN_SETSIGMASK) == 0;
}

bool autostart_is_allowed(void) {
    return switch_is_on(secure_getenv(AUTOSTART_VARIABLE)) && access(SYSTEM_SOCKET, F_OK) < 0;
}

Status starter_spawn(const char *program, int *running) {
    Launch launch = {.program = program};
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_from_errno("cannot run %s", program);
    AUTO(close) int read_end = descriptor_past_stdio(ends[0]);
    AUTO(close) int written_end = descriptor_past_stdio(ends[1]);
    if (read_end < 0 || written_end < 0)
        return error_from_errno("cannot run %s", program);

    posix_spawn_file_actions_init(&launch.actions);
    posix_spawnattr_init(&launch.attributes);
    int error = launch_prepare(&launch, written_end) ? middle_run(&launch) : ENOMEM;
    posix_spawnattr_destroy(&launch.attributes);
    posix_spawn_file_actions_destroy(&launch.actions);
    errno = error;
    if (error != 0)
        return error_from_errno("cannot run %s", program);
    *running = take_fd(&read_end);
    return ONCECACHE_OK;
}
