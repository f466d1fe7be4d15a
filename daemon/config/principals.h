/* A list of users and groups from the settings. Names become numbers when it is read. */
#pragma once

#include <stdio.h>
#include <sys/types.h>

#include "base/error.h"

#define MEMBERS_MAX 64

typedef struct Member {
    bool is_group;
    id_t id;
} Member;

typedef struct Members {
    bool everyone;
    size_t count;
    Member items[MEMBERS_MAX];
} Members;

/* "alice, 1001 @ml-team @2000", or "*". With `groups_only`, the '@' may be left out. */
Status members_parse(Members *members, const char *text, bool groups_only);

/*
 * While lenient, a name that cannot be looked up is skipped with a warning. That is for the
 * daemon's start, where one deleted account must not keep the service down.
 */
void members_set_lenient(bool lenient);

void members_print(const Members *members, FILE *out);
