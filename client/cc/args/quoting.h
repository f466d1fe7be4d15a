/*
 * Splits text into words. Each tool has its own quoting rules, so only unambiguous forms are
 * accepted.
 */
#pragma once

#include "client/cc/util/strlist.h"

typedef enum Quoting {
    QUOTING_GNU,   /* gcc's and clang's response files, and what their -### prints */
    QUOTING_NVCC,  /* nvcc's options files and variables: double quotes alone */
    QUOTING_SHELL, /* the commands that nvcc gives to sh, without any expansion */
} Quoting;

/* Appends to `words`. */
Status quoting_split(Arena *arena, Quoting quoting, Bytes text, StrList *words);
