/*
 * Detects another `exec` or `cc` that writes the same output at the same time. Workers often
 * share one path, and when two commands write it at once, neither's file may be published.
 *
 * Each user has one small file, with a slot for each path's hash. A command takes a shared lock
 * on its slot, and so sees commands that started earlier. It also writes a random number there, and
 * so sees commands that start later and overwrite it. Nobody waits for the lock.
 */
#pragma once

#include <sys/types.h>

#include "base/error.h"

typedef struct OutputLock {
    int fd;
    off_t slot;
    uint64_t signature;
    Failure failure; /* why the output is not ours alone */
} OutputLock;

/* Before the output is written. Only one that `may_publish` looks for others. */
void output_lock_acquire(OutputLock *output_lock, const char *output, bool may_publish);

/* After it has been read back. Fails unless it was ours alone throughout. */
Status output_lock_check(const OutputLock *output_lock);

/* Call it before the lease ends, so that the next holder does not find the slot locked. */
void output_lock_release(OutputLock *output_lock);

static inline void output_lock_release_cleanup(OutputLock *output_lock) {
    output_lock_release(output_lock);
}
