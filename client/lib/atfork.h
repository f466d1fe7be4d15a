/*
 * The library's one lock, and what a fork does to its state.
 *
 * A child must not keep its parent's sockets or folder locks open: the daemon learns of a holder's
 * death when its socket closes, and a successor when the lock goes. So those descriptors are
 * listed here, and closed in the child.
 */
#pragma once

#include <pthread.h>
#include <stdbool.h>

/* Held only briefly, never during I/O that can block, and across fork(). */
void library_lock(void);
void library_unlock(void);

/* Differs between a parent and its child. An object notes it, to know when it is only a copy. */
unsigned fork_generation(void);

typedef struct GuardedFd {
    int fd; /* -1 if closed, as in a child */
    struct GuardedFd *prev, *next;
} GuardedFd;

/* Each returns false, with errno set, on failure. */
bool guarded_socket(GuardedFd *guarded);
bool guarded_folder(GuardedFd *guarded, const char *path);
void guarded_close(GuardedFd *guarded);

/* Notes that the calling thread holds a lease, until holder_unregister(). */
typedef struct LeaseHolder {
    pthread_t thread;
    struct LeaseHolder *prev, *next;
} LeaseHolder;

void holder_register(LeaseHolder *holder);
void holder_unregister(LeaseHolder *holder);

/* False for a holder, and for a child forked by one: what it waited for could be waiting for it. */
bool thread_may_wait(void);
