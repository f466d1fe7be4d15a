/* Keeps a process's descriptors from the programs that it starts. */
#pragma once

#include <unistd.h>

/* Closes every descriptor from `first` on. It is safe between fork() and exec(). */
static inline void descriptors_close_from(int first) {
    closefrom(first);
}
