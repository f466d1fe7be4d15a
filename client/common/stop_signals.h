/* The signals that ask a program to stop, for a process that has blocked them. */
#pragma once

#include <signal.h>

#include "base/macros.h"

/* The number of one that has arrived and is not ignored, or 0. */
static inline int stop_signal_pending(void) {
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};
    struct sigaction action;
    sigset_t pending;

    sigpending(&pending);
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        if (sigismember(&pending, numbers[i]) == 1 && sigaction(numbers[i], NULL, &action) == 0 &&
            action.sa_handler != SIG_IGN)
            return numbers[i];
    return 0;
}
