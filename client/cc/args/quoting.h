/*
 * Splits text into words. Each tool quotes in its own way, so only the forms that leave no doubt
 * are read, and the rest is refused.
 */
#pragma once

#include "client/cc/util/strlist.h"

typedef enum Quoting {
    QUOTING_GNU,   /* gcc's and clang's response files, and what their -### prints */
    QUOTING_NVCC,  /* nvcc's options files and variables: double quotes alone */
    QUOTING_SHELL, /* the steps that nvcc hands to sh, as far as sh would expand nothing */
} Quoting;

/* Adds to `words`. */
Status quoting_split(Arena *arena, Quoting quoting, Bytes text, StrList *words);
