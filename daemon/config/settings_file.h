/* The settings file: INI as people type it. Whatever is unclear is refused, with its line. */
#pragma once

#include "daemon/config/settings.h"

/* With `optional`, a file that is not there is no error. */
Status config_read(Settings *settings, const char *path, bool optional);

/* `path` is for messages, and is where relative paths start. */
Status config_parse(Settings *settings, FILE *file, const char *path);
