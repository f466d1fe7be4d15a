#include "client/cli/commands.h"

#include <string.h>

#include "base/man/suggest.h"

extern const Command run_command, env_command, cc_command, exec_command, explain_command,
    top_command, leases_command, stats_command, doctor_command, ls_command, show_command,
    dump_command, rm_command, clear_command, pin_command, unpin_command, export_command,
    import_command, gc_command, verify_command, compact_command, namespaces_command, key_command,
    units_command, put_command, get_command, completion_command, manual_command;

const CommandGroup command_groups[] = {
    {"Compile through the cache", {&run_command, &env_command, &cc_command, &exec_command}},
    {"See what it does",
     {&explain_command, &top_command, &leases_command, &stats_command, &doctor_command}},
    {"Work with entries",
     {&ls_command, &show_command, &dump_command, &rm_command, &clear_command, &pin_command,
      &unpin_command, &export_command, &import_command}},
    {"Keep the store", {&gc_command, &verify_command, &compact_command, &namespaces_command}},
    {"For scripts",
     {&key_command, &units_command, &put_command, &get_command, &completion_command,
      &manual_command}},
    {NULL},
};

/* What the same thing is called in ccache, systemctl and docker. */
static const struct {
    const char *word, *ours;
} aliases[] = {
    {"-s", "stats"},
    {"--show-stats", "stats"},
    {"-z", "stats --zero"},
    {"-C", "clear"},
    {"-c", "gc"},
    {"list", "ls"},
    {"images", "ls"},
    {"inspect", "show"},
    {"status", "stats"},
    {"info", "stats"},
    {"ps", "leases"},
    {"remove", "rm"},
    {"delete", "rm"},
    {"prune", "gc"},
    {"cleanup", "gc"},
    {"clean", "gc"},
    {"save", "export"},
    {"load", "import"},
    {"why", "explain"},
    {"check", "doctor"},
    {"nvcc", "cc nvcc"},
    {"gcc", "cc gcc"},
    {"g++", "cc g++"},
    {"python", "run -- python"},
    {"python3", "run -- python3"},
};

const Command *command_at(size_t index) {
    for (const CommandGroup *group = command_groups; group->title; group++)
        for (const Command *const *command = group->commands; *command; command++)
            if (index-- == 0)
                return *command;
    return NULL;
}

Status command_find(const char *name, const Command **command) {
    Suggestion suggestion = suggestion_begin(name, strlen(name));

    for (size_t i = 0; (*command = command_at(i)); i++) {
        if (strcmp((*command)->name, name) == 0)
            return ONCECACHE_OK;
        suggestion_consider(&suggestion, (*command)->name);
    }
    for (size_t i = 0; i < COUNT_OF(aliases); i++)
        if (strcmp(aliases[i].word, name) == 0)
            suggestion.best = aliases[i].ours;
    if (suggestion.best)
        return error_set(ONCECACHE_E_INVALID,
                         "there is no command '%s'; did you mean `oncecache %s`?", name,
                         suggestion.best);
    return error_set(ONCECACHE_E_INVALID, "there is no command '%s'; see `oncecache --help`", name);
}
