/* The state of one call of the wrapper. */
#pragma once

#include "client/cc/args/args.h"
#include "client/cc/deps/dependencies.h"
#include "client/cc/deps/fs_snapshot.h"

typedef struct CcContext {
    Arena *arena;
    oncecache_client *client;
    char **command;     /* the compiler's command line, unmodified */
    const char *folder; /* the working folder */
    CompilerArgs args;
    Dependencies deps;
    FsSnapshot named_files;  /* the response files and the source */
    FsSnapshot probed_files; /* the files that `deps` was derived from */
} CcContext;
