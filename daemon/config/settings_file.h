/*
 * Reads the settings file, which is INI as people type it.
 *
 * 1. The line reader gives inih one line at a time, in the form that every build of inih accepts:
 *    it handles CR line ends, indentation and no-break spaces.
 * 2. inih skips comment lines, tracks the section, and finds the key.
 * 3. The value's quotes and comment are removed here, because inih knows nothing of quotes.
 * 4. settings_set() parses the value.
 *
 * Anything ambiguous is refused, and the error names the first bad line.
 */
#pragma once

#include "daemon/config/settings.h"

/* With `optional`, a file that is not there is no error. */
Status config_read(Settings *settings, const char *path, bool optional);

/* `path` is for messages, and is where relative paths start. */
Status config_parse(Settings *settings, FILE *file, const char *path);
