#include "client/lib/interrupt.h"

#include <sys/syscall.h>
#include <unistd.h>

#include "client/lib/atfork.h"

/* Under library_lock(). */
static oncecache_interrupt_fn *callback;
static void *callback_user;

void oncecache_set_interrupt(oncecache_interrupt_fn *interrupted, void *user) {
    library_lock();
    callback = interrupted;
    callback_user = user;
    library_unlock();
}

Status interrupt_check(void) {
    /* The callback may run a signal handler, which may use the library. */
    static _Thread_local bool inside;

    library_lock();
    oncecache_interrupt_fn *interrupted = callback;
    void *user = callback_user;
    library_unlock();
    if (!interrupted || inside || syscall(SYS_gettid) != getpid())
        return ONCECACHE_OK;
    inside = true;
    bool stop = interrupted(user);
    inside = false;
    return stop ? error_set(ONCECACHE_E_INTERRUPTED, "the wait for the daemon was interrupted")
                : ONCECACHE_OK;
}
