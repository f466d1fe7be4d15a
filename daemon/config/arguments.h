/* oncecached's command line. */
#pragma once

#include "daemon/config/settings.h"

typedef enum Action {
    ACTION_SERVE,
    ACTION_CHECK_CONFIG,
    ACTION_HELP,
    ACTION_VERSION,
} Action;

/* Applies the defaults, then the file, then the flags. Paths that were not given stay empty. */
Status arguments_parse(int argc, char **argv, bool at_start, Settings *settings, Action *action);

void arguments_describe(FILE *out);
void arguments_list(ItemVisitor *visit, void *context);

#define DAEMON_USAGE "oncecached [--config FILE] [--set SECTION.KEY=VALUE]... [OPTION]..."
#define DAEMON_DETAILS                                                                             \
    "Serves a compilation cache on a Unix socket, in the foreground.\n"                            \
    "SIGHUP reloads the settings. SIGTERM or SIGINT stops it once every entry is on disk."
