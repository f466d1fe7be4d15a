/*
 * What a command is. Its options are a table, from which parsing, --help, the man pages and the
 * shells' completion all come, so that none can drift from the others.
 */
#pragma once

#include "base/exit.h"
#include "client/common/terminal.h"
#include "client/lib/key.h"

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
    /* Its name in the help. Shells complete FILE, DIR and KEY, and choices such as "a|b". */
    const char *value;
    const char *help;
} Option;

#define OPTIONS_MAX 16
/* With --json, --namespace and --help. */
#define ALL_OPTIONS_MAX (OPTIONS_MAX + 3)

typedef struct Values {
    const char **items; /* "" for a flag */
    size_t count;
} Values;

typedef struct Invocation {
    const struct Command *command;
    oncecache_client *client;
    Values options[ALL_OPTIONS_MAX]; /* in the order of the command's table */
    bool json;
    const char *space; /* of --namespace, or NULL */
    char **operands;   /* ends with NULL */
} Invocation;

/* As `operand_count`. */
#define OPERANDS_ARE_COMMAND (-1) /* a command line of their own; optional if in brackets */
#define OPERANDS_REPEAT (-2)      /* one or more */
#define OPERANDS_ANY (-3)
#define OPERANDS_OPTIONAL (-4) /* none or one */

typedef struct Command {
    const char *name;
    const char *operands;
    int operand_count;
    const char *summary;
    const char *details; /* an empty line ends a paragraph */
    const char *example; /* one in each line */
    Option options[OPTIONS_MAX];
    /* It takes --json. */
    bool prints_data;
    /* It works on a namespace, so it takes --namespace, and wakes the user's daemon. */
    bool administers;
    /* Gives an exit status, or an error that main() reports. */
    int (*run)(Invocation *invocation);
} Command;

/* A command's own options, and then the common ones that it takes. */
typedef struct Options {
    Option items[ALL_OPTIONS_MAX];
    size_t count;
} Options;

Options command_options(const Command *command);

/* "--output FILE", and so on. */
typedef struct Spelling {
    char text[96];
} Spelling;

Spelling option_spelling(const Option *option);

/* OK, or HELP if --help was given. */
Status invocation_parse(Invocation *invocation, int argc, char **argv);
void invocation_clear(Invocation *invocation);

/* NULL if the option was not given. */
static inline const char *option_value(const Invocation *invocation, size_t option) {
    const Values *values = &invocation->options[option];
    return values->count > 0 ? values->items[0] : NULL;
}

/* Each leaves the number as it is if the option was not given. */
Status option_size(const Invocation *invocation, size_t option, uint64_t *bytes);
Status option_duration(const Invocation *invocation, size_t option, uint64_t *ms);
Status option_count(const Invocation *invocation, size_t option, uint64_t *count);
/* The number of the choice, in the order of the option's "a|b". */
Status option_choice(const Invocation *invocation, size_t option, size_t *choice);

/* Splits NAME=VALUE, as given to `option`. `*name` is for free(). */
Status assignment_split(const char *option, const char *assignment, char **name,
                        const char **value);
