/*
 * Reads an archive as a stream. An entry is handed on only once all of it has been read and has
 * passed its digests, so a damaged entry is lost, but never imported with wrong content.
 */
#pragma once

#include "client/lib/draft.h"
#include "client/lib/key.h"

typedef struct ArchiveVisitor {
    /*
     * May take `*draft`. `position` is how much of the input has been read. An error ends the
     * reading.
     */
    Status (*on_entry)(void *context, const oncecache_key *key, oncecache_draft **draft,
                       uint64_t position);
    /* `key` is in hex, or NULL if the damage is not in one entry. `name` may be empty. */
    void (*on_damage)(void *context, const char *key, const char *name, const char *cause);
    void *context;
} ArchiveVisitor;

/* Damage is no error. Input that is not an archive at all is. */
Status archive_read_entries(int fd, const ArchiveVisitor *visitor);
