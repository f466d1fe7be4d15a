/* A compiler's command line, understood: what each argument is for, and what the call makes. */
#pragma once

#include "client/cc/args/flags.h"

typedef enum Family {
    FAMILY_GCC, /* and clang, which takes the same flags */
    FAMILY_NVCC,
} Family;

typedef enum Mode {
    MODE_PROGRAM, /* no flag says otherwise */
    MODE_SHARED,
    MODE_COMPILE, /* an object, assembly, PTX, a cubin or a fat binary */
    MODE_HEADER,  /* a precompiled one */
    MODE_PREPROCESS,
} Mode;

/* A flag with its value, or a file. */
typedef struct Argument {
    Role role;
    Words words;
    const char *value; /* the flag itself, if it takes none */
} Argument;

typedef struct Call {
    Family family;
    const char *compiler;
    Argument *arguments;
    size_t count;
    unsigned roles; /* of all arguments */

    Mode mode;
    const char *source, *output;
    const char *rule_file; /* the dependency file, or NULL */
} Call;

/* Gives the contents of a response file. */
typedef Status CallReader(void *context, const char *path, Bytes *text);

/* Judges by the program's name, such as "x86_64-linux-gnu-g++-12". */
Status family_of(const char *compiler, Family *family);

/* Replaces each response file in `command` by its words. */
Status command_expand(Arena *arena, Family family, Words *command, CallReader *read, void *context);

/* Takes any command whose flags are known. `source` and `output` are NULL if it names none. */
Status call_parse(Arena *arena, Family family, Words command, Call *call);

/* Refuses all but a compile of one source into one file, and fills in the default names. */
Status call_complete(Arena *arena, Call *call);

/* The compiler, and the arguments that have none of the roles in `without`. */
Words call_command(Arena *arena, const Call *call, unsigned without);

/* Of the last argument in that role, or NULL. */
const char *call_value(const Call *call, Role role);

/* Whether a word of any argument fits `patterns`, as for word_matches(). */
bool call_has(const Call *call, const char *patterns);

/* From the last dot of its name on; empty if there is none. */
const char *path_suffix(const char *path);

/* Whether its dependency file has the `-o` for a target, which a probe must then be told. */
static inline bool call_rule_names_output(const Call *call) {
    return call->rule_file && (call->roles & ROLE_OUTPUT) && !(call->roles & ROLE_RULE_TARGET);
}

/* Those of flags that say how to compile. */
#define ROLES_OF_MEANING (ROLE_KEYED | ROLE_PLACED | ROLE_DEBUG | ROLE_MAP)
#define ROLES_OF_RULE (ROLE_RULE | ROLE_RULE_STYLE | ROLE_RULE_TARGET | ROLE_RULE_FILE)
#define ROLES_OF_DUMP (ROLE_DUMP | ROLE_DUMP_FOLDER)
/* Those that say what is written, and where. */
#define ROLES_OF_WRITING (ROLE_OUTPUT | ROLES_OF_RULE | ROLES_OF_DUMP)
