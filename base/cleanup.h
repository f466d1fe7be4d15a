/*
 * Scope-bound ownership. A variable declared AUTO(f) is passed to f() when it leaves its scope,
 * unless take() has handed it on, so that error paths are plain returns.
 */
#pragma once

#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define AUTO(destructor) __attribute__((cleanup(destructor##_cleanup)))

#define DEFINE_CLEANUP(type, destructor)                                                           \
    static inline void destructor##_cleanup(__typeof__(type) *variable) {                          \
        if (*variable)                                                                             \
            destructor(*variable);                                                                 \
    }

#define take(variable)                                                                             \
    __extension__({                                                                                \
        __typeof__(variable) taken = (variable);                                                   \
        (variable) = NULL;                                                                         \
        taken;                                                                                     \
    })

static inline int take_fd(int *fd) {
    int taken = *fd;
    *fd = -1;
    return taken;
}

static inline void free_cleanup(void *variable) {
    free(*(void **)variable);
}

DEFINE_CLEANUP(FILE *, fclose)

static inline void close_cleanup(const int *fd) {
    if (*fd >= 0)
        close(*fd);
}

static inline void close_and_forget(int *fd) {
    if (*fd >= 0)
        close(take_fd(fd));
}
