/* Sorts environment variables by what they can change: the output, the messages or the probes. */
#pragma once

#include "client/cc/args/args.h"

/*
 * Fails if a variable makes the compiler read or write files that its command line does not show.
 */
Status environment_check(Arena *arena, const CompilerArgs *args);

/* Each of these returns sorted NAME=VALUE strings. */

/* Variables that change the output in ways that no probe shows. */
StrList environment_for_output(Arena *arena);
/* Variables that change only the wording and colour of messages. */
StrList environment_for_messages(Arena *arena);
/* Variables that might change a probe's result: all but a list of harmless ones. */
StrList environment_for_probes(Arena *arena);
