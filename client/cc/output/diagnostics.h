/* Rewrites the file locations in a compiler's messages, so that a hit names the caller's files. */
#pragma once

#include "client/cc/util/strlist.h"

/* Replaces each of `old_paths`, where it is a message's location, by the new path of that index. */
Bytes diagnostics_rewrite_paths(Arena *arena, Bytes messages, StrList old_paths, StrList new_paths);

/* Removes each of `paths` where diagnostics_rewrite_paths() would replace it. */
Bytes diagnostics_strip_paths(Arena *arena, Bytes messages, StrList paths);
