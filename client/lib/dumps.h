/*
 * A lease's dump folders. Each starts hidden and private to the lease, and gets its real name only
 * when the compile is over, so a dump folder never shows a mixture of two compiles or half of one.
 */
#pragma once

#include "client/lib/draft.h"
#include "client/lib/key.h"

typedef struct DumpFolder {
    const KeyDump *request;
    char *path;
    GuardedFd lock; /* tells a live holder's folder from a dead one's */
} DumpFolder;

typedef struct Dumps {
    const oncecache_key *key;
    DumpFolder folders[DUMPS_MAX]; /* labels that name one place share a folder */
    size_t count;
    const char *paths[DUMPS_MAX]; /* for each of the key's dumps */
} Dumps;

typedef enum DumpOutcome {
    DUMPS_KEEP,
    DUMPS_KEEP_AS_FAILED,
    DUMPS_DISCARD,
} DumpOutcome;

Status dumps_open(Dumps *dumps, const oncecache_key *key);

/* Attaches all files that it can. An error is about one that it could not. */
Status dumps_attach(const Dumps *dumps, oncecache_draft *draft);

/* Renames or removes the folders. */
Status dumps_finish(Dumps *dumps, DumpOutcome outcome);

/* Frees it, and leaves the folders as they are. */
void dumps_clear(Dumps *dumps);

/* Removes what dead holders of this key have left. */
void dumps_sweep(const oncecache_key *key);
