/*
 * Runs a credential_process without ever waiting for it. Many take longer than fleet.timeout: such
 * a one fails the call that started it, runs on, and serves a later call.
 */
#pragma once

#include <sys/types.h>

#include "daemon/fleet/engines/s3/aws/credentials.h"

typedef struct Process {
    pid_t pid; /* 0 if none runs */
    int fd;
    char *output;
    size_t size;
    uint64_t deadline;
} Process;

Status process_start(Process *process, const char *command, uint64_t limit_ms);

/* PENDING while it runs. With any other result it is gone. */
Status process_collect(Process *process, Credentials *credentials);

/* Also if none runs. */
void process_kill(Process *process);
