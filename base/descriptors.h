/*
 * Keeps a process's descriptors from the programs that it starts. glibc has closefrom() and its
 * counterpart for posix_spawn() only since 2.34.
 */
#pragma once

#include <spawn.h>

/* Closes every descriptor from `first` on. It is safe between fork() and exec(). */
void descriptors_close_from(int first);

/* Has the spawned process close every descriptor from `first` on. Returns an errno. */
int descriptors_close_at_spawn(posix_spawn_file_actions_t *actions, int first);
