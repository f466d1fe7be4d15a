/* oncecache: finds the command, runs it, and turns what comes of it into an exit status. */
#include <signal.h>
#include <string.h>
#include <sys/wait.h>

#include "base/descriptors.h"
#include "client/cc/intercepted.h"
#include "client/cli/commands.h"
#include "client/cli/help.h"
#include "client/cli/query.h"
#include "client/common/autostart.h"
#include "client/common/child.h"
#include "client/common/stop_signals.h"
#include "client/common/terminal.h"
#include "client/preload/preload.h"

static void on_log(void *user, oncecache_log_level level, const char *message) {
    (void)user, (void)level;
    say("%s", message);
}

/* Signals stay blocked after a child has run, and Ctrl-C must still end a wait for the daemon. */
static bool end_if_told_to_stop(void *unused) {
    int number = stop_signal_pending();

    (void)unused;
    if (number != 0)
        exit(child_exit_like(W_EXITCODE(0, number)));
    return false;
}

static int error_report(Status status) {
    if (status == ONCECACHE_E_UNAVAILABLE) {
        say("%s; `oncecache doctor` says how to fix that", error_message());
        return EXIT_UNREACHABLE;
    }
    say("%s", error_message());
    return status == ONCECACHE_E_INVALID ? EXIT_USAGE : EXIT_OTHER;
}

static int invocation_run(Invocation *invocation, int argc, char **argv) {
    const Command *command = invocation->command;
    Status status = invocation_parse(invocation, argc, argv);

    /* SIGPIPE ends `ls | head` quietly. For `run`, the user's command inherits our setting. */
    if (command->operand_count != OPERANDS_ARE_COMMAND)
        signal(SIGPIPE, SIG_DFL);
    if (status == STATUS_HELP) {
        help_print_command(command);
        return EXIT_DONE;
    }
    if (status < 0)
        return error_set(status, "%s; see `oncecache %s --help`", error_message(), argv[0]);
    /* The switch is for jobs. Commands that inspect or manage the cache still reach it. */
    if (command->operand_count != OPERANDS_ARE_COMMAND)
        unsetenv(DISABLE_VARIABLE);
    TRY(oncecache_client_new(&invocation->client));
    oncecache_client_set_log(invocation->client, on_log, NULL);
    oncecache_set_interrupt(end_if_told_to_stop, NULL);
    /* These two are there to show that the daemon does not answer. */
    invocation->client->endpoint.impatient =
        strcmp(command->name, "doctor") == 0 || strcmp(command->name, "top") == 0;
    if (command->administers) {
        daemon_restart_if_idle(invocation->client);
        if (invocation->space)
            TRY(oncecache_client_set_namespace(invocation->client, invocation->space));
        /* An administrator may choose any namespace, but only on the admin socket. */
        if (*invocation->client->endpoint.space)
            admin_connect_if_allowed(invocation->client);
    }
    return command->run(invocation);
}

static int help(const char *topic) {
    const Command *command;

    if (!topic) {
        help_print_overview(stdout);
        return EXIT_DONE;
    }
    TRY(command_find(topic, &command));
    help_print_command(command);
    return EXIT_DONE;
}

/* What a worker's library runs when the user's own daemon has gone (client/lib/starter.h). */
static int daemon_start_for_worker(void) {
    AUTO(oncecache_client_free) oncecache_client *client = NULL;

    descriptors_close_from(STDERR_FILENO + 1);
    /* The waiting, and the reporting of the job's counts, are left to the worker. */
    unsetenv(JOB_STATE_VARIABLE);
    TRY(oncecache_client_new(&client));
    daemon_restart_if_idle(client);
    return EXIT_DONE;
}

static int command_run(const char *name, int argc, char **argv) {
    Invocation invocation = {0};

    TRY(command_find(name, &invocation.command));
    int result = invocation_run(&invocation, argc, argv);
    progress_erase();
    invocation_clear(&invocation);
    return result;
}

/* What the preload library runs in place of a compiler (client/preload/compiler_exec.c). */
static int compiler_intercepted(int argc, char **argv) {
    const char *path;
    char **command;

    TRY(intercepted_restore(argv + 2, &path, &command));
    TRY(intercepted_pass_unless_compile(path, command));
    /* A command's words start with its name, for which the path stands in. */
    return command_run("cc", argc - (int)(command - 1 - argv), command - 1);
}

static int program_run(int argc, char **argv) {
    if (argc < 2) {
        help_print_overview(stderr);
        return EXIT_USAGE;
    }
    if (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0 ||
        strcmp(argv[1], "help") == 0)
        return help(argv[2]);
    if (strcmp(argv[1], "--version") == 0 || strcmp(argv[1], "-V") == 0 ||
        strcmp(argv[1], "version") == 0) {
        printf("oncecache %s\n", oncecache_version());
        return EXIT_DONE;
    }
    if (strcmp(argv[1], STARTER_OPTION) == 0)
        return daemon_start_for_worker();
    if (strcmp(argv[1], INTERCEPTED_OPTION) == 0)
        return argc == 2 ? EXIT_DONE : compiler_intercepted(argc, argv);
    return command_run(argv[1], argc - 1, argv + 1);
}

int main(int argc, char **argv) {
    int result = program_run(argc, argv);

    if (result >= 0 && (fflush(stdout) != 0 || ferror(stdout)))
        result = error_from_errno("cannot write the output");
    return result < 0 ? error_report(result) : result;
}
