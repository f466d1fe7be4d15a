/*
 * Runs a user's command as if we were not in between: it keeps the terminal and the process group,
 * gets each signal once, dies if we are killed, and its exit status becomes ours.
 */
#pragma once

#include <signal.h>

#include "base/error.h"

/* The statuses that a shell gives for a command that it cannot run. */
#define EXIT_CANNOT_RUN 126
#define EXIT_NOT_FOUND 127

typedef struct ChildExit {
    int wait_status;  /* one of those above, if the command cannot be run */
    bool interrupted; /* it was told to stop, whatever it then reported */
} ChildExit;

/* For the children that are started from now on. */
Status variable_set(const char *name, const char *value);

/* The signal settings that this process started with. Every child gets these. */
typedef struct CallerSignals {
    sigset_t mask;
    struct sigaction on_child;
} CallerSignals;

/* Call it before changing either. */
const CallerSignals *caller_signals(void);

/* Signals stay blocked afterwards, so that a late one does not change how we end. */
Status child_run(char **command, ChildExit *ending);

typedef struct ChildSetup {
    int out, err;                       /* its standard output and error; -1 leaves it ours */
    void (*before_exec)(void *context); /* runs in the child, unless it is NULL */
    void *context;
    /* Unless it is NULL, runs now and then while the child does. Gives the pause until the next. */
    uint64_t (*tick_ms)(void *context);
    /* Unless it is NULL, runs in the child in place of the message that the command cannot be run.
     */
    void (*exec_failed)(void *context, int cause);
} ChildSetup;

Status child_run_with(char **command, const ChildSetup *setup, ChildExit *ending);

/* Gives the child's exit status, or ends this process with the child's signal. */
int child_exit_like(int wait_status);
