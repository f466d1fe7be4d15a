/*
 * The tables of known compiler flags. A flag that is in no table makes the call uncacheable. Add a
 * flag only if the wrapper would know of every file that the flag reads or writes.
 */
#pragma once

#include "client/cc/util/strlist.h"

/* These are bits, so that a probe can select arguments with a mask. */
typedef enum ArgRole {
    ROLE_UNKNOWN = 0,
    ROLE_KEYED = 1 << 0,        /* its text goes into the key */
    ROLE_EMBEDS_PATHS = 1 << 1, /* the same, and it puts paths into the output */
    ROLE_SEARCH = 1 << 2,       /* a search path: the files found are keyed, not the path */
    ROLE_NEUTRAL = 1 << 3,      /* changes no output */
    ROLE_MODE = 1 << 4,         /* what to make */
    ROLE_LANGUAGE = 1 << 5,     /* -x */
    ROLE_SOURCE = 1 << 6,
    ROLE_LINKED = 1 << 7,          /* an object or a library, by its path */
    ROLE_OUTPUT = 1 << 8,          /* -o */
    ROLE_DEPFILE = 1 << 9,         /* -MD, -MMD: asks for a dependency file */
    ROLE_DEPFILE_STYLE = 1 << 10,  /* -MP */
    ROLE_DEPFILE_TARGET = 1 << 11, /* -MT, -MQ */
    ROLE_DEPFILE_PATH = 1 << 12,   /* -MF */
    ROLE_DUMP = 1 << 13,           /* --keep, -save-temps */
    ROLE_DUMP_FOLDER = 1 << 14,    /* --keep-dir */
    ROLE_NO_COMPILE = 1 << 15,     /* --version, -M */
    ROLE_DEBUG = 1 << 16,          /* -g: keyed; puts prefix-mapped paths into the output */
    ROLE_PREFIX_MAP = 1 << 17,     /* -ffile-prefix-map=OLD=NEW */
} ArgRole;

typedef enum FlagForm {
    FORM_ALONE,    /* -c */
    FORM_SEPARATE, /* -x c, and for nvcc also -x=c */
    FORM_EITHER,   /* the same, or -Idir */
} FlagForm;

typedef struct Flag {
    const char *names; /* for str_matches(); only those of FORM_ALONE may end in '*' */
    FlagForm form;
    ArgRole role;
    /* For a flag that passes flags on to a tool: the ones allowed, as str_matches() patterns. */
    const char *passes;
} Flag;

/* The first matching row wins. Each table ends with a row whose `names` is NULL. */
extern const Flag gcc_flags[], nvcc_flags[];

/* The flags of ROLE_NO_COMPILE with which the compiler still compiles a source that it gets. */
extern const char flags_that_may_compile[];

/* What may follow -f or -fno-, with or without a value. */
extern const char gcc_features[];
