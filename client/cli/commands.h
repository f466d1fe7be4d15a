/* The list of all commands. */
#pragma once

#include "client/common/command.h"

#define GROUP_SIZE_MAX 10

typedef struct CommandGroup {
    const char *title;
    const Command *commands[GROUP_SIZE_MAX + 1]; /* ends with NULL */
} CommandGroup;

/* Ends with one that has no title. */
extern const CommandGroup command_groups[];

/* Each in turn, then NULL. */
const Command *command_at(size_t index);

/* An error suggests the one that may have been meant. */
Status command_find(const char *name, const Command **command);
