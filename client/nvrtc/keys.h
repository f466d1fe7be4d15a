/*
 * The keys of a compile. The request is all that is known before it: the program, the options and
 * the library. The key of the result adds what the compile's queries of the file system gave.
 *
 * CuPy names each program by a path in a new temporary folder. Such a folder is left out of both,
 * except for its length, and a result is shared only if it does not contain the folder's name.
 */
#pragma once

#include "client/cc/deps/fs_snapshot.h"
#include "client/nvrtc/program.h"

/* Fills in the rest of `compile`, from its program. Fails if the request must not be cached. */
Status request_prepare(Compile *compile);

/* With `files` NULL, the key of the request alone. */
Status key_make(const Compile *compile, const FsSnapshot *files, oncecache_key **key);

/* For a manifest: the snapshot's queries, with a mark in place of the temporary folder. */
StrList queries_export(const Compile *compile, const FsSnapshot *files);
/* Makes a manifest's queries here. */
Status queries_run(const Compile *compile, StrList queries, FsSnapshot *files);
Status answers_digest(const Compile *compile, const FsSnapshot *files, const char **hex);

/* One line for each path, with what was found there. */
const char *paths_describe(Arena *arena, const FsSnapshot *files);

/* Fails if a header names a macro for the time, or the temporary folder. */
Status headers_check(const Compile *compile, const FsSnapshot *files);

/* The text of the field `compiler`. */
const char *compiler_describe(const Compile *compile);
