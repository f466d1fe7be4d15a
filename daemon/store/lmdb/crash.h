/*
 * Recovery from a damaged file that crashes LMDB, which trusts every byte that it reads.
 *
 * 1. Each call into LMDB is wrapped in IN_LMDB(), which sets a flag of the calling thread.
 * 2. If that thread faults or aborts while the flag is set, the signal handler creates a marker
 *    file and re-executes the daemon, because the heap can no longer be trusted.
 * 3. The new process finds the marker, and sets the store aside. Clients see a restart.
 *
 * Every other crash leaves the store alone: a fault or failed assertion in our code or in another
 * library, even while a transaction is open, and any signal that was sent with kill().
 */
#pragma once

#include "daemon/store/lmdb/folder.h"

/* Installs the signal handlers. Without this call, no crash sets the store aside. */
void crash_guard_install(char **argv);

/* Sets the folder that gets the marker, or none for NULL. True if it is marked as damaged. */
bool crash_guard_watch(const Folder *folder);
/* Call this after the store has been set aside. */
void crash_guard_clear_mark(const Folder *folder);

/* Only LMDB calls and reads of LMDB's map may come between these two. They do not nest. */
void crash_guard_enter(void);
void crash_guard_leave(void);

static inline int crash_guard_leave_with(int result) {
    crash_guard_leave();
    return result;
}

/* Gives the result of `call`, whose arguments are evaluated under the guard too. */
#define IN_LMDB(call) (crash_guard_enter(), crash_guard_leave_with(call))

/* Sets the store aside for damage that was detected without a crash, and that no write can fix. */
_Noreturn void crash_on_damage(const char *cause);
