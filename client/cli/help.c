#include "client/cli/help.h"

#include <string.h>

#include "client/cli/commands.h"

#define SPELLING_WIDTH 22

void help_print_overview(FILE *out) {
    fputs("Usage: oncecache COMMAND [OPTION]...\n\n" PROGRAM_SUMMARY ".\n", out);
    for (const CommandGroup *group = command_groups; group->title; group++) {
        fprintf(out, "\n%s:\n", group->title);
        for (const Command *const *command = group->commands; *command; command++)
            fprintf(out, "  %-11s %s\n", (*command)->name, (*command)->summary);
    }
    fputs("\n`oncecache COMMAND --help` tells more, with examples.\n"
          "Exit status: 0 done, 1 miss or problem found, 2 wrong usage,\n"
          "3 daemon unreachable, 4 anything else.\n",
          out);
}

Usage command_usage(const Command *command) {
    Options options = command_options(command);
    char required[128] = "";
    Usage usage;

    for (size_t i = 0; i < options.count; i++)
        if (options.items[i].kind == OPTION_REQUIRED)
            snprintf(required + strlen(required), sizeof required - strlen(required), " %s",
                     option_spelling(&options.items[i]).text);
    snprintf(usage.text, sizeof usage.text, "oncecache %s%s [OPTION]...%s%s", command->name,
             required, *command->operands ? " " : "", command->operands);
    return usage;
}

static void option_print(const Option *option) {
    Spelling spelling = option_spelling(option);

    if (option->letter)
        printf("  -%c, ", option->letter);
    else
        fputs("      ", stdout);
    if (strlen(spelling.text) > SPELLING_WIDTH)
        printf("%s\n      %-*s %s\n", spelling.text, SPELLING_WIDTH, "", option->help);
    else
        printf("%-*s %s\n", SPELLING_WIDTH, spelling.text, option->help);
}

void help_print_command(const Command *command) {
    Options options = command_options(command);

    printf("Usage: %s\n\n%s.\n\n%s\n\nOptions:\n", command_usage(command).text, command->summary,
           command->details);
    for (size_t i = 0; i < options.count; i++)
        option_print(&options.items[i]);
    puts(strchr(command->example, '\n') ? "\nExamples:" : "\nExample:");
    for (const char *line = command->example; *line; line += *line == '\n') {
        int length = (int)strcspn(line, "\n");
        printf("  %.*s\n", length, line);
        line += length;
    }
}
