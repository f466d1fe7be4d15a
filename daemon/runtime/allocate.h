/*
 * Allocation of the daemon's own small objects. If that fails the daemon dies, which clients
 * survive. Never use this for a size that a client chooses.
 */
#pragma once

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/exit.h"
#include "daemon/runtime/log.h"

static inline void *allocate(size_t count, size_t size) {
    void *memory = calloc(MAX(count, 1), size);

    if (!memory) {
        log_error("out of memory");
        log_flush();
        /*
         * systemd restarts the daemon after a signal, and not after an exit status. SIGABRT could
         * pass for damage to the store.
         */
        raise(SIGKILL);
        _exit(EXIT_OTHER); /* process 1 of a container ignores its own SIGKILL */
    }
    return memory;
}

#define NEW(type) ((type *)allocate(1, sizeof(type)))
