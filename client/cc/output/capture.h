/*
 * Collects what a compiler prints. A script may send that through a filter which ends after it, and
 * a key made from half of it could fit other sources. So these are pipes, whose end tells that
 * nobody has more to say, and a thread empties them while we attend to the compiler.
 */
#pragma once

#include <pthread.h>
#include <stdio.h>

#include "client/cc/arena.h"

typedef struct Printed {
    Bytes out, err; /* each followed by a NUL */
    bool whole;     /* else the compiler has ended, but something of it may print more */
} Printed;

typedef struct Channel {
    int theirs; /* for the child to print into */
    int ours;
    FILE *kept;
    char *text;
    size_t size;
} Channel;

typedef struct Transcript {
    Channel out, err;
    int ended; /* an eventfd, which tells the thread that the compiler has */
    pthread_t thread;
    bool running, whole;
} Transcript;

/* Needs transcript_close() even if it fails. */
Status transcript_open(Transcript *transcript);
void transcript_close(Transcript *transcript);

static inline void transcript_close_cleanup(Transcript *transcript) {
    transcript_close(transcript);
}

/* Once the compiler has ended. Waits a second at most for those it has left behind. */
Printed transcript_finish(Transcript *transcript, Arena *arena);

/* Refuses unless it is whole. */
Status printed_require_whole(Printed printed, const char *compiler);
