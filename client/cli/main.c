/* oncecache: finds the command, runs it, and turns what comes of it into an exit status. */
#include <signal.h>
#include <string.h>

#include "client/cli/commands.h"
#include "client/cli/help.h"
#include "client/cli/query.h"
#include "client/common/autostart.h"
#include "client/common/terminal.h"

static void on_log(void *user, oncecache_log_level level, const char *message) {
    (void)user, (void)level;
    say("%s", message);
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
    TRY(oncecache_client_new(&invocation->client));
    oncecache_client_set_log(invocation->client, on_log, NULL);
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

static int program_run(int argc, char **argv) {
    Invocation invocation = {0};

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
    TRY(command_find(argv[1], &invocation.command));
    int result = invocation_run(&invocation, argc - 1, argv + 1);
    progress_erase();
    invocation_clear(&invocation);
    return result;
}

int main(int argc, char **argv) {
    int result = program_run(argc, argv);

    if (result >= 0 && (fflush(stdout) != 0 || ferror(stdout)))
        result = error_from_errno("cannot write the output");
    return result < 0 ? error_report(result) : result;
}
