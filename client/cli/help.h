/* What --help prints. */
#pragma once

#include <stdio.h>

#include "client/common/command.h"

#define PROGRAM_SUMMARY "Compile once per host, load everywhere"

void help_print_overview(FILE *out);
void help_print_command(const Command *command);

/* "oncecache get --output FILE [OPTION]... KEY" */
typedef struct Usage {
    char text[256];
} Usage;

Usage command_usage(const Command *command);
