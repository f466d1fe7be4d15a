/* The wrapper's side of interception: calls that the preload library has turned over to it. */
#pragma once

#include "client/cc/args/args.h"

/*
 * Takes the words after INTERCEPTED_OPTION, and gives this process the LD_ variables that the
 * compiler had. `*command` is the compiler's command line, which follows a "--".
 */
Status intercepted_restore(char **words, char ***command);

/*
 * Runs the compiler in place of this process if the call compiles nothing, as a link or a version
 * query does. Nobody asked for such a call to be cached, so it is not counted either.
 */
void intercepted_pass_unless_compile(char **command);
