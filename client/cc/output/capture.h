/*
 * Collects what a compiler prints. A script may send that through a filter which ends after it, and
 * a key made from half of it could fit other sources. So these are pipes, whose end tells that
 * nobody has more to say, and a thread empties them while we attend to the compiler.
 */
#pragma once

#include <pthread.h>
#include <stdio.h>

#include "client/cc/arena.h"

typedef struct CapturedOutput {
    Bytes out, err; /* each followed by a NUL */
    bool complete;  /* else the compiler has ended, but something of it may print more */
} CapturedOutput;

typedef struct PipeBuffer {
    int write_fd; /* for the child to print into */
    int read_fd;
    FILE *stream;
    char *text;
    size_t size;
} PipeBuffer;

typedef struct OutputCapture {
    PipeBuffer out, err;
    int exit_event; /* an eventfd, which tells the thread that the compiler has */
    pthread_t thread;
    bool running, complete;
} OutputCapture;

/* Needs output_capture_close() even if it fails. */
Status output_capture_open(OutputCapture *capture);
void output_capture_close(OutputCapture *capture);

static inline void output_capture_close_cleanup(OutputCapture *capture) {
    output_capture_close(capture);
}

/* Once the compiler has ended. Waits a second at most for those it has left behind. */
CapturedOutput output_capture_finish(OutputCapture *capture, Arena *arena);

/* Refuses unless it is whole. */
Status captured_require_complete(CapturedOutput captured, const char *compiler);
