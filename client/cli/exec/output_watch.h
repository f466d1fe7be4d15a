/*
 * Follows what any process does to one name in a folder, through inotify. The kernel reports the
 * writes of all users, containers and paths, whether or not they use oncecache. It does not say who
 * wrote. So a file is known to be our command's only if it was written exactly once.
 *
 * A thread reads the events as they come. Otherwise a busy folder would overflow the kernel's
 * queue, and the kernel would merge the equal events of two writers.
 */
#pragma once

#include <pthread.h>
#include <stdbool.h>

#include "base/error.h"

typedef enum WriteState {
    WRITE_NONE,
    WRITE_OPEN,     /* created or modified, and not closed yet */
    WRITE_RENAMED,  /* renamed into place, which lld does before it closes the file */
    WRITE_CLOSED,   /* written once */
    WRITE_REPEATED, /* written more than once, or events were lost */
} WriteState;

typedef struct OutputWatch {
    const char *name, *marker_prefix;
    WriteState state;
    bool saw_marker; /* a file whose name starts with `marker_prefix` was created */

    int events, stop_event;
    pthread_t thread;
    bool running;
} OutputWatch;

#define OUTPUT_WATCH_INIT                                                                          \
    { .events = -1, .stop_event = -1 }

/* Set `name` and `marker_prefix` first. Needs output_watch_close() even if it fails. */
Status output_watch_start(OutputWatch *watch, const char *folder);

/* Afterwards `state` and `saw_marker` cover all that happened before this call. */
void output_watch_stop(OutputWatch *watch);

/* The kernel takes several milliseconds for this, so call it after publishing. */
void output_watch_close(OutputWatch *watch);
