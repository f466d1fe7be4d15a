/* Starts background threads that never receive the program's signals. */
#pragma once

#include <pthread.h>
#include <signal.h>

/* As pthread_create(), with every signal blocked in the new thread. */
static inline int thread_start_without_signals(pthread_t *thread, void *(*run)(void *),
                                               void *argument) {
    sigset_t all, previous;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    int failure = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return failure;
}
