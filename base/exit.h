/* The exit statuses of both programs. */
#pragma once

typedef enum ExitStatus {
    EXIT_DONE = 0,
    EXIT_MISS = 1, /* or a problem found */
    EXIT_USAGE = 2,
    EXIT_UNREACHABLE = 3,
    EXIT_OTHER = 4,
} ExitStatus;
