/*
 * A lease's dump folders. Each is hidden and private to the lease, and gets its final name only
 * when the compile is over. So a visible folder never holds half a compile's files, or those of
 * two.
 */
#pragma once

#include "client/lib/draft.h"
#include "client/lib/key.h"

typedef struct DumpFolder {
    const KeyDump *request;
    char *path;
    GuardedFd lock; /* flock()ed for as long as the holder lives */
} DumpFolder;

typedef struct Dumps {
    const oncecache_key *key;
    DumpFolder folders[DUMPS_MAX]; /* labels with the same parent share a folder */
    size_t count;
    const char *paths[DUMPS_MAX]; /* for each of the key's dumps */
} Dumps;

typedef enum DumpOutcome {
    DUMPS_KEEP,
    DUMPS_KEEP_AS_FAILED,
    DUMPS_DISCARD,
} DumpOutcome;

/* The visible folder of the key's dumps: `<parent>/<name>-<first digits of the key>`. */
Status dumps_folder_path(char path[PATH_MAX], const char *parent, const oncecache_key *key,
                         DumpOutcome outcome);

/* Makes a hidden folder inside each dump folder that the key names. */
Status dumps_open(Dumps *dumps, const oncecache_key *key);

/* Attaches every file that it can. An error describes one that it could not attach. */
Status dumps_attach(const Dumps *dumps, oncecache_draft *draft);

/* Renames or removes the folders, and clears `dumps`. */
Status dumps_finish(Dumps *dumps, DumpOutcome outcome);

/* Frees the memory and the locks, and leaves the folders as they are. */
void dumps_clear(Dumps *dumps);

/* Removes the hidden folders that dead holders of this key have left. */
void dumps_sweep(const oncecache_key *key);
