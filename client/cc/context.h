/* One call of the wrapper, and the two halves of its work: finding the key, and the result. */
#pragma once

#include "client/cc/deps/depscan.h"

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

/* Fills in the survey: from a manifest that still holds, or anew. NO_DAEMON if there is no cache.
 */
Status dependencies_find(CcContext *ctx);

/*
 * Gives the exit status, after a hit or a compile. An error means that the compiler has not run,
 * and still has to.
 */
int result_get(CcContext *ctx);

/* Counts the latest error as the reason why the job is not cached. */
void uncacheable_count(const CcContext *ctx);
