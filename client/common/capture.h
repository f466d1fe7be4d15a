/* Runs a helper program, and reads what it prints. */
#pragma once

#include <stdio.h>
#include <sys/types.h>

#include "client/common/child.h"

typedef struct Capture {
    pid_t pid;
    FILE *output; /* its stdout and stderr */
    char *line;
    size_t capacity;
} Capture;

/* It is killed after `seconds`. One that cannot be run ends with EXIT_NOT_FOUND. */
Status capture_start(Capture *capture, char *const *command, unsigned seconds);

/* The next line, without its newline and made safe for a terminal; or NULL. */
const char *capture_line(Capture *capture);

/* Gives the exit status, or -1. May be called again, and for one that never started. */
int capture_end(Capture *capture);

static inline void capture_end_cleanup(Capture *capture) {
    capture_end(capture);
}
