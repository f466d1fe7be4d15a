/*
 * A compile's location: its working folder, the paths of its inputs, and its terminal settings.
 *
 * The general key leaves the location out, so that the same source hits from any folder. Some
 * results turn out to depend on it, for example when a path appears in the output. The entry then
 * stores *bindings*: the location facts that a caller must share to use it. A caller that does not
 * share them uses a location-specific key, which includes all of the facts.
 */
#pragma once

#include "client/cc/context.h"

typedef struct Location {
    StrList facts;    /* indexed by the FACT_ constants in location.c */
    bool on_terminal; /* the compiler would colour its messages */
} Location;

Location location_collect(const CcContext *ctx);

/* The source's path, resolved and as it was given. */
StrList location_source_path(const Location *location);

/* Whether the hash of the source's path in nvcc's symbol names ties the result to that path. */
bool module_id_matters(const CcContext *ctx);

/*
 * Packs the facts that `output` and `messages` depend on. Fails if the result cannot be shared at
 * all.
 */
Status location_bindings_make(const CcContext *ctx, const Location *location, Bytes output,
                              Bytes messages, Bytes *packed);

bool location_matches(Arena *arena, const Location *location, Bytes bindings);
bool bindings_have_real_source(Arena *arena, Bytes bindings);

/*
 * With `location_specific`, makes the key for a caller that does not match the general entry's
 * bindings. `source_path` becomes a field unless it is empty (lookup.h).
 */
Status result_key_make(CcContext *ctx, const Location *location, bool location_specific,
                       StrList source_path, oncecache_key **key);

/* The label of the dump that holds the files of --keep and -save-temps. */
#define DUMP_LABEL "temps"
