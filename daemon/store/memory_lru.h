/*
 * The budget for entries held in memory, in bytes and in descriptors. It counts and keeps the
 * order of use; the catalog does the dropping. Entries on their way to the disk are pinned.
 */
#pragma once

#include "daemon/store/entry.h"

typedef struct Memory {
    Charge limit, used, pinned;
    Entry *droppable; /* least recently used first */
} Memory;

void memory_set_limit(Memory *memory, uint64_t max_size);

/* Counts the entry as it is now, and as just used. */
void memory_charge(Memory *memory, Entry *entry);
void memory_release(Memory *memory, Entry *entry);

/* The entry to drop next, or NULL if none need or can be. */
Entry *memory_excess(const Memory *memory);

/* Whether so much is pinned that the disk must be falling behind. */
bool memory_is_backlogged(const Memory *memory);
