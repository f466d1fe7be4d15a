/* The wrapper's side of interception: calls that the preload library has turned over to it. */
#pragma once

#include "client/cc/args/args.h"

/*
 * Takes the words after INTERCEPTED_OPTION, and gives this process the LD_ variables that the
 * compiler had. `*path` is the file that was started, and `*command` its argv.
 */
Status intercepted_restore(char **words, const char **path, char ***command);

/*
 * Runs the compiler in place of this process if the call compiles nothing, as a link or a version
 * query does. Nobody asked for such a call to be cached, so it is not counted either. Returns OK
 * for a call that the wrapper should take.
 */
Status intercepted_pass_unless_compile(const char *path, char **command);
