/* Which environment variables matter, and to what. */
#pragma once

#include "client/cc/args/args.h"

/* Refuses variables that make a compiler do what its command line does not show. */
Status environment_check(Arena *arena, const CompilerArgs *args);

/* Each gives NAME=VALUE words, sorted. */

/* Those that change the output, though no probe would show it. */
StrList environment_for_output(Arena *arena);
/* Those that change only the wording and colour of messages. */
StrList environment_for_messages(Arena *arena);
/* All that might change what a probe answers, which is all but a few. */
StrList environment_for_probes(Arena *arena);
