/* The options of NVRTC that are known to be safe to cache, and what they mean for the key. */
#pragma once

#include "client/cc/util/strlist.h"

typedef struct Options {
    const char *target;
    bool names_folders;   /* the output has the absolute paths of the sources */
    bool has_line_tables; /* and also their modification times */
    bool no_cache;        /* NVRTC is told not to use the driver's cache */
} Options;

Status options_parse(Arena *arena, StrList words, Options *options);
