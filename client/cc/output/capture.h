/*
 * Captures a compiler's stdout and stderr. A wrapper script may send them through a filter that
 * outlives the compiler, and a key made from truncated output could match other sources. So the
 * capture uses pipes, where end of file proves that every writer is done. A thread drains them
 * while the main thread waits for the compiler.
 *
 * The assembler's report comes through a named pipe. nvcc may run the assembler several times, and
 * in a file each report would replace the one before.
 */
#pragma once

#include <pthread.h>
#include <stdio.h>

#include "client/cc/util/bytes.h"

typedef struct CapturedOutput {
    Bytes out, err; /* each followed by a NUL */
    bool complete;  /* false if a leftover process could still print, or a read failed */
    Bytes report;
} CapturedOutput;

typedef struct PipeBuffer {
    int write_fd; /* the child's end */
    int read_fd;
    FILE *stream;
    char *text;
    size_t size;
} PipeBuffer;

typedef struct OutputCapture {
    PipeBuffer out, err, report;
    int exit_event; /* an eventfd that tells the thread that the compiler has exited */
    pthread_t thread;
    bool running, complete;
} OutputCapture;

/* Needs AUTO(output_capture_close) even if it fails. Creates `report_path`, unless it is NULL. */
Status output_capture_open(OutputCapture *capture, const char *report_path);
void output_capture_close_cleanup(OutputCapture *capture);

/* Call after the compiler has exited. Waits at most a second for its leftover processes. */
CapturedOutput output_capture_finish(OutputCapture *capture, Arena *arena);

/* Makes the call uncacheable unless the capture is complete. */
Status captured_require_complete(CapturedOutput captured, const char *compiler);
