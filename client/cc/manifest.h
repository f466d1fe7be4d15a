/*
 * A manifest is a survey, stored with every question that its probes put to the file system. While
 * the answers stay the same, so would the survey, and no compiler needs to run.
 */
#pragma once

#include "client/cc/context.h"

typedef struct Manifest {
    Dependencies deps;
    const char *folder;     /* the only working folder in which it holds, or empty */
    const char *duplicates; /* as snapshot_digest_duplicates() gave it */
    StrList queries, results;
} Manifest;

Bytes manifest_pack(Arena *arena, const Manifest *manifest);

/* False if it is not one. */
bool manifest_unpack(Arena *arena, Bytes packed, Manifest *manifest);

/*
 * Fills in `ctx->deps` and `ctx->probed_files`, from a valid manifest or by running the probes.
 * Returns STATUS_NO_DAEMON if no daemon answers.
 */
Status dependencies_find(CcContext *ctx);
