/*
 * A script in a compiler's place may depend on anything, such as the time or its caller's rank. But
 * some only hand over to the real program, to put a toolkit on PATH. This tells them apart.
 */
#pragma once

#include "client/cc/arena.h"

#define SCRIPT_SHELL "/bin/sh"

/* Whether that shell runs it, and its first command is `exec /PLAIN/PATH "$@"`. */
bool script_only_forwards(Bytes script);
