#include "client/lib/atfork.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <utlist.h>

#include "base/cleanup.h"
#include "base/files.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static GuardedFd *descriptors;
static LeaseHolder *holders;
static bool forked_by_holder;
static unsigned generation;

void library_lock(void) {
    pthread_mutex_lock(&lock);
}

void library_unlock(void) {
    pthread_mutex_unlock(&lock);
}

unsigned fork_generation(void) {
    return generation;
}

static bool thread_is_holder(void) {
    for (const LeaseHolder *holder = holders; holder; holder = holder->next)
        if (pthread_equal(holder->thread, pthread_self()))
            return true;
    return forked_by_holder;
}

static void on_fork_in_child(void) {
    for (GuardedFd *guarded = take(descriptors); guarded; guarded = guarded->next)
        close(take_fd(&guarded->fd));
    forked_by_holder = thread_is_holder();
    holders = NULL;
    generation++;
    library_unlock();
}

__attribute__((constructor)) static void atfork_register(void) {
    pthread_atfork(library_lock, library_unlock, on_fork_in_child);
}

static bool guarded_list_and_unlock(GuardedFd *guarded, int fd) {
    guarded->fd = fd = descriptor_past_stdio(fd);
    if (fd >= 0)
        DL_APPEND(descriptors, guarded);
    library_unlock();
    return fd >= 0;
}

bool guarded_socket(GuardedFd *guarded) {
    /* Opened under the lock, so that no fork can happen before the socket is in the list. */
    library_lock();
    return guarded_list_and_unlock(guarded, socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
}

bool guarded_folder(GuardedFd *guarded, const char *path) {
    /*
     * Opened outside the lock, as the folder may be on a slow disk. A child that is forked at this
     * instant keeps the folder locked, which only delays its removal if this process dies.
     */
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

    library_lock();
    return guarded_list_and_unlock(guarded, fd);
}

void guarded_close(GuardedFd *guarded) {
    library_lock();
    if (guarded->fd >= 0) {
        DL_DELETE(descriptors, guarded);
        close(take_fd(&guarded->fd));
    }
    library_unlock();
}

void holder_register(LeaseHolder *holder) {
    holder->thread = pthread_self();
    library_lock();
    DL_APPEND(holders, holder);
    library_unlock();
}

void holder_unregister(LeaseHolder *holder) {
    library_lock();
    DL_DELETE(holders, holder);
    library_unlock();
}

bool thread_may_wait(void) {
    library_lock();
    bool holder = thread_is_holder();
    library_unlock();
    return !holder;
}
