/*
 * For --require-hits: a file that the library marks whenever a worker has to compile. The daemon
 * cannot count a worker that did not reach it, or that chose another namespace.
 */
#pragma once

#include "base/files.h"

typedef struct MissMarker {
    char path[PATH_MAX], outer[PATH_MAX]; /* each may be empty; the second is an enclosing run's */
} MissMarker;

/* Names it in the environment. */
Status miss_marker_begin(MissMarker *file);
bool miss_marker_is_set(const MissMarker *file);
void miss_marker_end_cleanup(MissMarker *file);
