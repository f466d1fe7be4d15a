/* What --help prints. */
#pragma once

#include <stdio.h>

#include "client/common/command.h"

void help_print_overview(FILE *out);
void help_print_command(const Command *command);
