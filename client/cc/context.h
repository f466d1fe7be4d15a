/* One call of the wrapper, and the two halves of its work: finding the key, and the result. */
#pragma once

#include "client/cc/args/args.h"
#include "client/cc/deps/dependencies.h"
#include "client/cc/deps/fs_snapshot.h"

typedef struct CcContext {
    Arena *arena;
    oncecache_client *client;
    char **command;     /* as it was given */
    const char *folder; /* the working folder */
    CompilerArgs args;
    Dependencies deps;
    FsSnapshot named_files;  /* the response files and the source */
    FsSnapshot probed_files; /* what the survey rests on */
} CcContext;
