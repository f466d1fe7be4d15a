/*
 * Where and how a compile runs: folders, paths, the terminal. None of it is in the key, so that the
 * same source hits from anywhere. But a result may turn out to depend on some of it, as when a path
 * is in the output. It is then *bound* to those facts, and callers who differ use a key of their
 * own.
 */
#pragma once

#include "client/cc/context.h"

typedef struct Location {
    StrList facts;
    bool on_terminal; /* messages get colours */
} Location;

Location location_collect(const CcContext *ctx);

/* Packs the facts that `output` and `messages` depend on, or refuses one that nobody may share. */
Status location_bindings_make(const CcContext *ctx, const Location *location, Bytes output,
                              Bytes messages, Bytes *packed);

bool location_matches(Arena *arena, const Location *location, Bytes bindings);

/* `apart` gives the key for callers whom the usual entry does not fit. */
Status result_key_make(const CcContext *ctx, const Location *location, bool location_specific,
                       oncecache_key **key);

/* What key_add_dump() and the lease call the files of --keep and -save-temps. */
#define DUMP_LABEL "temps"
