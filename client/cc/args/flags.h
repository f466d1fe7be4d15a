/*
 * The flags that are understood, as tables. A flag that is in none of them is refused, so one may
 * be added only if it reads and writes no file that the wrapper would not know of.
 */
#pragma once

#include "client/cc/util/strlist.h"

/* Bits, so that a probe can say which arguments it wants. */
typedef enum ArgRole {
    ROLE_UNKNOWN = 0,
    ROLE_KEYED = 1 << 0,        /* its text is all that it means */
    ROLE_EMBEDS_PATHS = 1 << 1, /* the same, but it puts paths into the output */
    ROLE_SEARCH = 1 << 2,       /* says where files are: what is found is keyed, not the place */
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
    ROLE_DEBUG = 1 << 16,          /* -g: keyed, and puts paths where a map applies to them */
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
    /* Of a flag that passes others on to a tool: those that it may pass, in the same notation. */
    const char *passes;
} Flag;

/* The first row that fits a word decides. Each ends with a row without names. */
extern const Flag gcc_flags[], nvcc_flags[];

/* What may follow -f or -fno-, with or without a value. */
extern const char gcc_features[];
