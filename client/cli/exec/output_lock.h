/*
 * Finds out whether the file at `exec`'s output path was written by its own command. Workers often
 * share one path, and another command's bytes must not be published under our key.
 *
 * An output is a name in a folder, and both checks attach to the folder's inode. So they hold
 * across paths, mounts, namespaces, users and daemons.
 *
 * 1. A watch (output_watch.h) sees every write to the name, by any program.
 * 2. Two `exec`s must not even overlap, as their commands may share intermediate files, or one may
 *    find the other's output and write nothing. Each takes a shared lock on a byte of the folder
 *    that the name's hash selects, and so sees those that started earlier. It then tells them so by
 *    creating and removing an empty marker file, which their watches see.
 *
 * A folder cannot be opened for writing, so nobody can hold a lock that would block ours. Neither
 * check sees other hosts, so the folder must be on a local file system.
 */
#pragma once

#include <limits.h>
#include <sys/types.h>

#include "base/files.h"
#include "client/cli/exec/output_watch.h"

typedef struct OutputLock {
    const char *output;
    char folder[PATH_MAX];
    char marker_prefix[sizeof REPLACEMENT_PREFIX "0123456789abcdef-"];
    int fd;     /* of the folder */
    off_t slot; /* every writer locks this byte, and one that watches also locks the next */
    OutputWatch watch;
    bool saw_earlier;
    Failure failure; /* why other writers cannot be seen */
} OutputLock;

/* Call before the output is written. Needs AUTO(output_lock_close). */
void output_lock_acquire(OutputLock *output_lock, const char *output, bool may_publish);

/*
 * Call after the output has been read back. Fails unless it is known to be our command's. With
 * `sole_writer` the user vouches for that, and it fails only if another `exec` was seen.
 */
Status output_lock_check(OutputLock *output_lock, bool sole_writer);

/*
 * Call when the command has finished writing, and before the lease ends, so that the next holder
 * does not find the lock taken. Without this call, the lock lasts until the command's children have
 * exited too: after a kill, they may still write the output.
 */
void output_lock_release(OutputLock *output_lock);

void output_lock_close_cleanup(OutputLock *output_lock);
