/*
 * The library's one lock, and what a fork does to the library's state.
 *
 * A child must not keep its parent's sockets or folder locks open. The daemon learns that a lease
 * holder has died when its socket closes, and the next holder learns it when the lock on its dump
 * folder is released. So those descriptors are kept in a list, and closed in the child.
 */
#pragma once

#include <pthread.h>
#include <stdbool.h>

/* Never held during I/O that can block. fork() takes it, so a child sees consistent lists. */
void library_lock(void);
void library_unlock(void);

/* Differs between a parent and its child. An object saves it to detect that it was inherited. */
unsigned fork_generation(void);

typedef struct GuardedFd {
    int fd; /* -1 if closed, as in a child */
    struct GuardedFd *prev, *next;
} GuardedFd;

/* Each returns false, with errno set, on failure. */
bool guarded_socket(GuardedFd *guarded);
bool guarded_folder(GuardedFd *guarded, const char *path);
void guarded_close(GuardedFd *guarded);

/* Records that a thread holds a lease, from holder_register() to holder_unregister(). */
typedef struct LeaseHolder {
    pthread_t thread;
    struct LeaseHolder *prev, *next;
} LeaseHolder;

void holder_register(LeaseHolder *holder);
void holder_unregister(LeaseHolder *holder);

/*
 * False in a thread that holds a lease, and in a child that such a thread forked. The worker that
 * it would wait for could be waiting for that lease, which would be a deadlock.
 */
bool thread_may_wait(void);
