/*
 * For --require-hits: a file that the library marks whenever a worker has to compile. The daemon
 * cannot count a worker that did not reach it, or that chose another namespace.
 */
#pragma once

#include "base/files.h"

typedef struct MissFile {
    char path[PATH_MAX], outer[PATH_MAX]; /* each may be empty; the second is an enclosing run's */
} MissFile;

/* Names it in the environment. */
Status miss_file_begin(MissFile *file);
bool miss_file_is_marked(const MissFile *file);
void miss_file_end_cleanup(MissFile *file);
