/*
 * A manifest says what one compile looked at, so that a later worker can find the compile's key
 * without compiling. It is stored as an auxiliary entry.
 */
#pragma once

#include "client/cc/util/strlist.h"

typedef struct Manifest {
    const char *answers; /* a digest of what the queries gave */
    const char *refusal; /* why a compile with these answers is not cached, or "" */
    StrList variables;   /* which NVRTC read, and which were not set */
    StrList queries;     /* as in an FsSnapshot */
} Manifest;

Bytes manifest_encode(Arena *arena, const Manifest *manifest);

/* Returns false if `encoded` is not a manifest. */
bool manifest_decode(Arena *arena, Bytes encoded, Manifest *manifest);
