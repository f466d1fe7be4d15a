/* A list of users and groups from the settings. Names become numbers when it is read. */
#pragma once

#include <stdio.h>
#include <sys/types.h>

#include "base/error.h"

#define PRINCIPALS_MAX 64

typedef struct Principal {
    bool is_group;
    id_t id;
} Principal;

typedef struct Principals {
    bool everyone;
    size_t count;
    Principal items[PRINCIPALS_MAX];
} Principals;

/* "alice, 1001 @ml-team @2000", or "*". With `groups_only`, the '@' may be left out. */
Status principals_parse(Principals *principals, const char *text, bool groups_only);

/*
 * While lenient, an unknown name is skipped with a warning. This is for the daemon's start, where
 * one deleted account must not keep the service down.
 */
void principals_set_lenient(bool lenient);

void principals_print(const Principals *principals, FILE *out);
