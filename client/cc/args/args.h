/* A compiler's command line, understood: what each argument is for, and what the call makes. */
#pragma once

#include "client/cc/args/flags.h"

typedef enum CompilerFamily {
    FAMILY_GCC, /* and clang, which takes the same flags */
    FAMILY_NVCC,
} CompilerFamily;

typedef enum CompileMode {
    MODE_PROGRAM, /* no flag says otherwise */
    MODE_SHARED,
    MODE_COMPILE, /* an object, assembly, PTX, a cubin or a fat binary */
    MODE_HEADER,  /* a precompiled one */
    MODE_PREPROCESS,
} CompileMode;

/* A flag with its value, or a file. */
typedef struct Argument {
    ArgRole role;
    StrList words;
    const char *value; /* the flag itself, if it takes none */
} Argument;

typedef struct CompilerArgs {
    CompilerFamily family;
    const char *compiler;
    Argument *arguments;
    size_t count;
    unsigned roles; /* of all arguments */

    CompileMode mode;
    const char *source, *output;
    const char *depfile_path; /* the dependency file, or NULL */
} CompilerArgs;

/* Gives the contents of a response file. */
typedef Status ResponseFileReader(void *context, const char *path, Bytes *text);

/* Judges by the program's name, such as "x86_64-linux-gnu-g++-12". */
Status compiler_family_from_name(const char *compiler, CompilerFamily *family);

/* Replaces each response file in `command` by its words. */
Status response_files_expand(Arena *arena, CompilerFamily family, StrList *command,
                             ResponseFileReader *read, void *context);

/* Takes any command whose flags are known. `source` and `output` are NULL if it names none. */
Status args_parse(Arena *arena, CompilerFamily family, StrList command, CompilerArgs *args);

/* Refuses all but a compile of one source into one file, and fills in the default names. */
Status args_complete(Arena *arena, CompilerArgs *args);

/* The compiler, and the arguments that have none of the roles in `without`. */
StrList args_to_command(Arena *arena, const CompilerArgs *args, unsigned without);

/* Of the last argument in that role, or NULL. */
const char *args_last_value(const CompilerArgs *args, ArgRole role);

/* Whether a word of any argument fits `patterns`, as for str_matches(). */
bool args_has(const CompilerArgs *args, const char *patterns);

/* From the last dot of its name on; empty if there is none. */
const char *path_suffix(const char *path);

/* Whether its dependency file has the `-o` for a target, which a probe must then be told. */
static inline bool args_output_is_depfile_target(const CompilerArgs *args) {
    return args->depfile_path && (args->roles & ROLE_OUTPUT) &&
           !(args->roles & ROLE_DEPFILE_TARGET);
}

/* Those of flags that say how to compile. */
#define ROLES_CODEGEN (ROLE_KEYED | ROLE_EMBEDS_PATHS | ROLE_DEBUG | ROLE_PREFIX_MAP)
#define ROLES_DEPFILE (ROLE_DEPFILE | ROLE_DEPFILE_STYLE | ROLE_DEPFILE_TARGET | ROLE_DEPFILE_PATH)
#define ROLES_DUMP (ROLE_DUMP | ROLE_DUMP_FOLDER)
/* Those that say what is written, and where. */
#define ROLES_WRITTEN_FILES (ROLE_OUTPUT | ROLES_DEPFILE | ROLES_DUMP)
