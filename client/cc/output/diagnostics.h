#pragma once

#include "client/cc/util/strlist.h"

/* Puts each of `ours` where a message has the one of `theirs` with the same index as a location. */
Bytes diagnostics_rewrite_paths(Arena *arena, Bytes messages, StrList old_paths, StrList new_paths);

/* Takes out each of `paths` where diagnostics_rewrite_paths() would exchange it. */
Bytes diagnostics_strip_paths(Arena *arena, Bytes messages, StrList paths);
