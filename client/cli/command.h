/*
 * What a command is. Its options are a table, from which parsing and --help both come, so the two
 * cannot drift apart.
 */
#pragma once

#include "client/lib/key.h"
#include "proto/exit.h"

typedef enum OptionKind {
    OPTION_FLAG,
    OPTION_VALUE,
    OPTION_REQUIRED, /* a value that must be given */
    OPTION_OPTIONAL, /* --name or --name=VALUE */
    OPTION_REPEATED,
} OptionKind;

typedef struct Option {
    const char *name;
    char letter;
    OptionKind kind;
    const char *value; /* its name in the help */
    const char *help;
} Option;

#define OPTIONS_MAX 8

typedef struct Values {
    const char **items; /* "" for a flag */
    size_t count;
} Values;

typedef struct Invocation {
    const struct Command *command;
    oncecache_client *client;
    Values options[OPTIONS_MAX]; /* in the order of the command's table */
    const char *space;           /* of --namespace, or NULL */
    char **operands;             /* ends with NULL */
} Invocation;

/* As `operand_count`: the operands are a command line of their own. */
#define OPERANDS_ARE_COMMAND (-1)
/* As `operand_count`: one or more. */
#define OPERANDS_REPEAT (-2)

typedef struct Command {
    const char *name;
    const char *operands;
    int operand_count;
    const char *summary;
    const char *details;
    const char *example;
    Option options[OPTIONS_MAX];
    /* It works on a namespace, so it takes --namespace, and wakes the user's daemon. */
    bool administers;
    /* Gives an exit status, or an error that main() reports. */
    int (*run)(Invocation *invocation);
} Command;

extern const Command run_command, cc_command, exec_command, key_command, put_command, get_command,
    stats_command, ls_command, show_command, dump_command, rm_command, clear_command, pin_command,
    unpin_command, verify_command, compact_command, namespaces_command, units_command;

/* OK, or SKIPPED if it was a call for help and that has been printed. */
Status invocation_parse(Invocation *invocation, int argc, char **argv);
void invocation_clear(Invocation *invocation);

/* NULL if the option was not given. */
static inline const char *option_value(const Invocation *invocation, size_t option) {
    const Values *values = &invocation->options[option];
    return values->count > 0 ? values->items[0] : NULL;
}

/* Splits NAME=VALUE, as given to `option`. `*name` is for free(). */
Status assignment_split(const char *option, const char *assignment, char **name,
                        const char **value);

/* One line for the user, on stderr. */
void say(const char *format, ...) PRINTF_LIKE(1);
