/* Publishes the entries of an archive, and makes sure that each is on disk. */
#pragma once

#include "base/vector.h"
#include "client/lib/draft.h"
#include "client/lib/key.h"

typedef struct Importer {
    /* Set these, and call importer_begin(). */
    oncecache_client *client;
    bool replace;
    /* For what the store has no room for. `key` is in hex, or NULL if it is about several. */
    void (*on_refusal)(void *context, const char *key, const char *name, const char *cause);
    void *context;

    uint64_t imported, present, bytes; /* of the entries that are known to be on disk */

    Vector batch; /* the entries that are published, and not yet known to be on disk */
    uint64_t batch_bytes;
    Vector confirmed; /* the entries that the store should now have */
    /* The daemon's counters: when last read, and when the import began. */
    uint64_t evictions, unwritten, disk_evictions, uploads_dropped;
    uint64_t disk_evictions_before, uploads_dropped_before;
    bool saw_evictions;
} Importer;

static inline uint64_t draft_size(const oncecache_draft *draft) {
    return draft->required.payload->size + draft->attached.payload->size;
}

Status importer_begin(Importer *importer);

/* Takes `draft`. An error may be about an earlier entry, which it names. */
Status importer_add(Importer *importer, const oncecache_key *key, oncecache_draft *draft);

/* Waits for the disk, and reports the entries that were evicted to make room for later ones. */
Status importer_finish(Importer *importer);

void importer_clear_cleanup(Importer *importer);
