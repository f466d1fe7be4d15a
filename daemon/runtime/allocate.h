/*
 * Allocation of the daemon's own small objects. If that fails the daemon exits, which clients
 * survive. Never use this for a size that a client chooses.
 */
#pragma once

#include <stdlib.h>
#include <unistd.h>

#include "base/exit.h"
#include "daemon/runtime/log.h"

static inline void *allocate(size_t count, size_t size) {
    void *memory = calloc(MAX(count, 1), size);

    if (!memory) {
        log_error("out of memory");
        _exit(EXIT_OTHER);
    }
    return memory;
}

#define NEW(type) ((type *)allocate(1, sizeof(type)))
