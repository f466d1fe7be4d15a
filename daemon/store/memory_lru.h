/*
 * The budget for entries in memory, in bytes and in descriptors. It tracks their sizes and their
 * order of use, and the catalog drops the entries. An entry that is queued for the disk cannot be
 * dropped, and a transient one is dropped as soon as it can be.
 */
#pragma once

#include "daemon/store/entry.h"

typedef struct MemoryLru {
    Charge limit, used, queued;
    uint64_t backlog_max; /* the most bytes that should be queued for the disk */
    uint64_t reserved;    /* bytes of entries that are about to be queued */
    Entry *droppable;     /* least recently used first */
} MemoryLru;

/* `room` is what the host can spare, which also bounds the entries that are queued. */
void memory_lru_set_limit(MemoryLru *lru, uint64_t max_size, uint64_t room);

/* Charges the entry's current size, and makes it the most recently used. */
void memory_lru_charge(MemoryLru *lru, Entry *entry);
void memory_lru_release(MemoryLru *lru, Entry *entry);

/* The entry to drop next. NULL if the budget is kept, or if no entry can be dropped. */
Entry *memory_lru_victim(const MemoryLru *lru);

/* Whether so much is queued for the disk that the disk must be falling behind. */
bool memory_lru_is_backlogged(const MemoryLru *lru);

/* False if queueing this much more would be a backlog. Otherwise call memory_lru_unreserve(). */
bool memory_lru_reserve(MemoryLru *lru, uint64_t size);
void memory_lru_unreserve(MemoryLru *lru, uint64_t size);
