/*
 * Signals are blocked, the command is forked, and this process waits for signals until the command
 * exits. A signal that was sent to us alone is passed on. One that was sent to the whole process
 * group is not, as the command has it already.
 */
#include "client/common/child.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/descriptors.h"
#include "client/common/terminal.h"

#define EXIT_BY_SIGNAL 128

/*
 * A signal to our process group reaches the child by itself, and passing it on would deliver it
 * twice: a second Ctrl-C in the middle of a checkpoint. Nothing in a signal says whom it was sent
 * to, so a third process in the group, which nobody signals alone, tells us whether it got one too.
 */
typedef struct SignalProbe {
    pid_t pid;
    int socket;
} SignalProbe;

static sigset_t signals_to_pass_on(void) {
    static const int standard[] = {SIGHUP,  SIGINT,   SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2,
                                   SIGALRM, SIGWINCH, SIGURG,  SIGXCPU, SIGPWR,  SIGABRT};
    sigset_t set;

    sigemptyset(&set);
    for (size_t i = 0; i < COUNT_OF(standard); i++)
        sigaddset(&set, standard[i]);
    for (int number = SIGRTMIN; number <= SIGRTMAX; number++)
        sigaddset(&set, number);
    return set;
}

/* Our own arguments lie back to back, from the program's name on. */
static size_t arguments_size(void) {
    AUTO(close) int fd = open("/proc/self/cmdline", O_RDONLY | O_CLOEXEC);
    char piece[4096];
    size_t size = 0;

    for (ssize_t got; fd >= 0 && (got = read(fd, piece, sizeof piece)) > 0;)
        size += (size_t)got;
    return size > 0 ? size - 1 : 0;
}

/* If `pkill oncecache` found the probe too, that would look like a signal to the group. */
static void signal_probe_rename(void) {
    static const char name[] = "signal-witness";

    strncpy(program_invocation_name, name, arguments_size());
    prctl(PR_SET_NAME, name);
}

static _Noreturn void signal_probe_main(int socket) {
    /* Slurm and systemd signal a job's processes one after another. */
    static const struct timespec lag = {.tv_nsec = 100000000};

    for (uint8_t number; recv(socket, &number, 1, 0) == 1;) {
        sigset_t asked;
        sigemptyset(&asked);
        sigaddset(&asked, number);
        uint8_t seen = sigtimedwait(&asked, NULL, &lag) == number;
        send(socket, &seen, 1, MSG_NOSIGNAL);
    }
    _exit(0);
}

/* If the probe cannot start, every signal is passed on. */
static SignalProbe signal_probe_start(void) {
    static const struct timeval timeout = {.tv_sec = 1};
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return (SignalProbe){-1, -1};
    pid_t pid = fork();
    if (pid == 0) {
        /* It must not keep anything of ours open. */
        dup2(pair[1], STDIN_FILENO);
        descriptors_close_from(STDIN_FILENO + 1);
        signal_probe_rename();
        signal_probe_main(STDIN_FILENO);
    }
    close(pair[1]);
    setsockopt(pair[0], SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    return (SignalProbe){pid, pair[0]};
}

static bool signal_probe_received(SignalProbe signal_probe, int number) {
    uint8_t byte = (uint8_t)number;

    return send(signal_probe.socket, &byte, 1, MSG_NOSIGNAL) == 1 &&
           recv(signal_probe.socket, &byte, 1, 0) == 1 && byte;
}

static void signal_probe_stop(SignalProbe signal_probe) {
    close_cleanup(&signal_probe.socket);
    if (signal_probe.pid > 0) {
        kill(signal_probe.pid, SIGKILL);
        waitpid(signal_probe.pid, NULL, 0);
    }
}

const CallerSignals *caller_signals(void) {
    static CallerSignals caller;
    static bool known;

    if (!known) {
        sigprocmask(SIG_BLOCK, NULL, &caller.mask);
        sigaction(SIGCHLD, NULL, &caller.on_child);
    }
    known = true;
    return &caller;
}

static _Noreturn void child_main(char **command, const ChildSetup *setup, pid_t parent,
                                 const CallerSignals *caller) {
    /* If we are killed, the command must die too, or it would keep its GPUs. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent)
        _exit(EXIT_CANNOT_RUN);
    sigaction(SIGCHLD, &caller->on_child, NULL);
    sigprocmask(SIG_SETMASK, &caller->mask, NULL);
    execvp(command[0], command);

    int cause = errno;
    if (setup->exec_failed)
        setup->exec_failed(setup->context, cause);
    else
        say("cannot run %s: %s", command[0], strerror(cause));
    _exit(cause == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN);
}

static bool signal_asks_to_stop(int number) {
    return number == SIGHUP || number == SIGINT || number == SIGQUIT || number == SIGTERM;
}

static int signal_await(const ChildSetup *setup, const sigset_t *awaited, siginfo_t *info) {
    if (!setup->tick_ms)
        return sigwaitinfo(awaited, info);
    struct timespec pause = timespec_from_ms(setup->tick_ms(setup->context));
    return sigtimedwait(awaited, info, &pause);
}

static ChildExit child_wait(pid_t child, const ChildSetup *setup, SignalProbe signal_probe,
                            const sigset_t *awaited) {
    ChildExit ending = {0};
    sigset_t pending;

    while (waitpid(child, &ending.wait_status, WNOHANG) != child) {
        siginfo_t info;
        int number = signal_await(setup, awaited, &info);
        if (number < 0 || number == SIGCHLD)
            continue;
        ending.interrupted |= signal_asks_to_stop(number);
        bool to_group = signal_probe_received(signal_probe, number);
        /* A child in another group missed the signal. The terminal's are not meant for it. */
        if (!to_group || (getpgid(child) != getpgrp() && info.si_code != SI_KERNEL))
            kill(child, number);
    }
    sigpending(&pending);
    for (int number = 1; number < SIGRTMIN; number++)
        ending.interrupted |= signal_asks_to_stop(number) && sigismember(&pending, number) == 1;
    return ending;
}

Status variable_set(const char *name, const char *value) {
    return setenv(name, value, 1) < 0 ? error_no_memory() : ONCECACHE_OK;
}

Status child_run(char **command, ChildExit *ending) {
    return child_run_with(command, &(ChildSetup){-1, -1}, ending);
}

Status child_run_with(char **command, const ChildSetup *setup, ChildExit *ending) {
    const CallerSignals *caller = caller_signals();
    sigset_t awaited = signals_to_pass_on();
    pid_t parent = getpid();

    /* Where SIGCHLD is ignored, there is no exit status to wait for. */
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    sigaddset(&awaited, SIGCHLD);
    sigset_t blocked = awaited;
    sigaddset(&blocked, SIGPIPE);
    sigprocmask(SIG_BLOCK, &blocked, NULL);

    pid_t child = fork();
    if (child < 0)
        return error_from_errno("cannot start %s", command[0]);
    if (child == 0) {
        if ((setup->out >= 0 && dup2(setup->out, STDOUT_FILENO) < 0) ||
            (setup->err >= 0 && dup2(setup->err, STDERR_FILENO) < 0))
            _exit(EXIT_CANNOT_RUN);
        if (setup->before_exec)
            setup->before_exec(setup->context);
        child_main(command, setup, parent, caller);
    }

    /* Started after the child, so that the child has every signal that the probe gets. */
    SignalProbe signal_probe = signal_probe_start();
    *ending = child_wait(child, setup, signal_probe, &awaited);
    signal_probe_stop(signal_probe);
    return ONCECACHE_OK;
}

int child_exit_like(int wait_status) {
    sigset_t only;

    if (!WIFSIGNALED(wait_status))
        return WEXITSTATUS(wait_status);

    int number = WTERMSIG(wait_status);
    /* A core of ours could overwrite the child's. */
    prctl(PR_SET_DUMPABLE, 0);
    signal(number, SIG_DFL);
    sigemptyset(&only);
    sigaddset(&only, number);
    sigprocmask(SIG_UNBLOCK, &only, NULL);
    raise(number);
    /* Process 1 of a container cannot signal itself. */
    return EXIT_BY_SIGNAL + number;
}
