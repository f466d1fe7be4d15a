/*
 * What happens when damage makes LMDB crash, which it can: it trusts its file. Nothing in the
 * process is sound after that, so the daemon leaves a mark and starts itself again, and that start
 * sets the store aside. To clients it is a restart.
 */
#pragma once

#include "daemon/store/lmdb/folder.h"

/* Installs the handlers. Without this call, a crash is just a crash. */
void crash_guard_install(char **argv);

/* Names the store that a crash is to be held against. True if one has been. */
bool crash_guard_watch(const Folder *folder);
/* After the store has been set aside. */
void crash_guard_clear_marks(const Folder *folder);

/* Between these, a crash of the calling thread is the store's fault. */
void crash_guard_enter(void);
void crash_guard_leave(void);

/* For damage that LMDB reports, and that no write could mend. */
_Noreturn void crash_on_damage(const char *cause);
