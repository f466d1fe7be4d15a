/* oncecache: finds the command, runs it, and turns what comes of it into an exit status. */
#include <stdio.h>
#include <string.h>

#include "client/cli/admin.h"
#include "client/cli/command.h"
#include "client/cli/launch.h"

static const Command *const commands[] = {
    &run_command,     &cc_command,         &exec_command,  &key_command,   &put_command,
    &get_command,     &stats_command,      &ls_command,    &show_command,  &dump_command,
    &rm_command,      &clear_command,      &pin_command,   &unpin_command, &verify_command,
    &compact_command, &namespaces_command, &units_command,
};

static void program_describe(FILE *out) {
    fputs("Usage: oncecache COMMAND [OPTION]...\n\n"
          "Compile once per host, load everywhere.\n\nCommands:\n",
          out);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        fprintf(out, "  %-11s %s\n", commands[i]->name, commands[i]->summary);
    fputs("\n`oncecache COMMAND --help` tells more.\n"
          "Exit status: 0 done, 1 miss, 2 wrong usage, 3 daemon unreachable, 4 anything else.\n",
          out);
}

static const Command *command_find(const char *name) {
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (strcmp(commands[i]->name, name) == 0)
            return commands[i];
    return NULL;
}

static void on_log(void *user, oncecache_log_level level, const char *message) {
    (void)user, (void)level;
    say("%s", message);
}

static int error_report(Status status) {
    say("%s", error_message());
    if (status == ONCECACHE_E_INVALID)
        return EXIT_USAGE;
    return status == ONCECACHE_E_UNAVAILABLE ? EXIT_UNREACHABLE : EXIT_OTHER;
}

static int invocation_run(Invocation *invocation, int argc, char **argv) {
    Status status = invocation_parse(invocation, argc, argv);

    if (status == ONCECACHE_SKIPPED)
        return EXIT_DONE;
    if (status < 0)
        return error_set(status, "%s; see `oncecache %s --help`", error_message(), argv[0]);
    TRY(oncecache_client_new(&invocation->client));
    oncecache_client_set_log(invocation->client, on_log, NULL);
    if (invocation->command->administers) {
        daemon_wake(invocation->client);
        if (invocation->space)
            TRY(oncecache_client_set_namespace(invocation->client, invocation->space));
        admin_enter_namespace(invocation->client);
    }
    return invocation->command->run(invocation);
}

static int program_run(int argc, char **argv) {
    if (argc < 2) {
        program_describe(stderr);
        return EXIT_USAGE;
    }
    if (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0 ||
        strcmp(argv[1], "help") == 0) {
        program_describe(stdout);
        return EXIT_DONE;
    }
    if (strcmp(argv[1], "--version") == 0) {
        printf("oncecache %s\n", oncecache_version());
        return EXIT_DONE;
    }

    Invocation invocation = {.command = command_find(argv[1])};
    if (!invocation.command)
        return error_set(ONCECACHE_E_INVALID, "there is no command '%s'; see `oncecache --help`",
                         argv[1]);
    int result = invocation_run(&invocation, argc - 1, argv + 1);
    invocation_clear(&invocation);
    return result;
}

int main(int argc, char **argv) {
    int result = program_run(argc, argv);

    if (result >= 0 && (fflush(stdout) != 0 || ferror(stdout)))
        result = error_from_errno("cannot write the output");
    return result < 0 ? error_report(result) : result;
}
