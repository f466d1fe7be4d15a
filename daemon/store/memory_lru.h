/*
 * The budget for entries held in memory, in bytes and in descriptors. It counts and keeps the
 * order of use; the catalog does the dropping. Entries on their way to the disk are queued.
 */
#pragma once

#include "daemon/store/entry.h"

typedef struct MemoryLru {
    Charge limit, used, queued;
    Entry *droppable; /* least recently used first */
} MemoryLru;

void memory_lru_set_limit(MemoryLru *lru, uint64_t max_size);

/* Counts the entry as it is now, and as just used. */
void memory_lru_charge(MemoryLru *lru, Entry *entry);
void memory_lru_release(MemoryLru *lru, Entry *entry);

/* The entry to drop next, or NULL if none need or can be. */
Entry *memory_lru_victim(const MemoryLru *lru);

/* Whether so much is queued that the disk must be falling behind. */
bool memory_lru_is_backlogged(const MemoryLru *lru);
