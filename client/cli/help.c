/* --help, and the man pages of `oncecache manual`. Both are made from the table of commands. */
#include "client/cli/help.h"

#include <string.h>

#include "base/man/roff.h"
#include "client/cli/commands.h"

#define PROGRAM_SUMMARY "Compile once per host, load everywhere"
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

/* "oncecache get --output FILE [OPTION]... KEY" */
typedef struct Usage {
    char text[256];
} Usage;

static Usage command_usage(const Command *command) {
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

/* ---- The man pages ---- */

typedef struct Described {
    const char *name, *meaning;
} Described;

static const Described variables[] = {
    {"ONCECACHE_SOCKET",
     "The daemon's socket. Without it, the system's daemon is tried, and then the user's own."},
    {"ONCECACHE_NAMESPACE", "A shared namespace, in place of the user's private one."},
    {"ONCECACHE_WAIT", "How long to wait for another worker's compile (30min)."},
    {"ONCECACHE_TIMEOUT", "How long the daemon may be silent, or away for a restart (2s; 70s for a "
                          "silent one that has answered before)."},
    {"ONCECACHE_DISABLE", "1 turns the cache off for a job, even under `oncecache run`."},
    {"NO_COLOR", "If it is set and not empty, nothing is coloured."},
};

static const Described statuses[] = {
    {"0", "Done."},          {"1", "A miss, or a problem found."},
    {"2", "Wrong usage."},   {"3", "The daemon is unreachable."},
    {"4", "Anything else."},
};

static void list_print(FILE *out, const char *title, const Described *items, size_t count) {
    roff_section(out, title);
    for (size_t i = 0; i < count; i++)
        roff_item(out, items[i].name, items[i].meaning);
}

static void overview_print(FILE *out) {
    roff_begin(out, "oncecache", 1, PROGRAM_SUMMARY, "oncecache COMMAND [OPTION]...");
    roff_text(
        out,
        "A compilation cache for training hosts. When several workers need the same executable, "
        "one "
        "compiles it and writes its debug dumps, and the others wait and load it. A daemon, "
        "oncecached(8), owns the store.\n\n"
        "Where a command takes the KEY of an entry, its first digits are enough, in either case.");
    roff_section(out, "COMMANDS");
    for (const CommandGroup *group = command_groups; group->title; group++) {
        fprintf(out, ".SS %s\n", group->title);
        for (const Command *const *command = group->commands; *command; command++) {
            char page[64];
            snprintf(page, sizeof page, "oncecache-%s(1)", (*command)->name);
            roff_item(out, page, (*command)->summary);
        }
    }
    list_print(out, "ENVIRONMENT", variables, COUNT_OF(variables));
    list_print(out, "EXIT STATUS", statuses, COUNT_OF(statuses));
    roff_section(out, "SEE ALSO");
    roff_text(out, "oncecached(8), oncecached.conf(5)");
}

static void page_print(FILE *out, const char *page, const Command *command) {
    Options options = command_options(command);

    roff_begin(out, page, 1, command->summary, command_usage(command).text);
    roff_text(out, command->details);
    roff_section(out, "OPTIONS");
    for (const Option *option = options.items; option < options.items + options.count; option++) {
        char letter[8] = "", term[sizeof letter + sizeof(Spelling)];
        if (option->letter)
            snprintf(letter, sizeof letter, "-%c, ", option->letter);
        snprintf(term, sizeof term, "%s%s", letter, option_spelling(option).text);
        roff_item(out, term, option->help);
    }
    roff_section(out, "EXAMPLES");
    roff_verbatim(out, command->example);
    roff_section(out, "SEE ALSO");
    roff_text(out, "oncecache(1)");
}

/* A NULL `command` is the overview. */
static Status page_write(const char *folder, const Command *command) {
    char page[64], path[PATH_MAX];

    snprintf(page, sizeof page, "oncecache%s%s", command ? "-" : "", command ? command->name : "");
    TRY(path_format(path, "%s/%s.1", folder, page));
    FILE *out = fopen(path, "we");
    if (!out)
        return error_from_errno("cannot write %s", path);
    if (command)
        page_print(out, page, command);
    else
        overview_print(out);
    return fclose(out) == 0 ? ONCECACHE_OK : error_from_errno("cannot write %s", path);
}

static int manual(Invocation *invocation) {
    const char *folder = invocation->operands[0];

    TRY(folder_make(folder, 0777));
    TRY(page_write(folder, NULL));
    for (size_t i = 0; command_at(i); i++)
        TRY(page_write(folder, command_at(i)));
    return EXIT_DONE;
}

const Command manual_command = {
    .name = "manual",
    .operands = "DIR",
    .operand_count = 1,
    .summary = "Write the man pages to a folder",
    .details = "`cmake --install` and the Debian package do this for you.",
    .example = "oncecache manual ~/.local/share/man/man1",
    .run = manual,
};
