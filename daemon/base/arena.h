/* Memory for a reply that is put together from borrowed pieces, packed, and dropped as a whole. */
#pragma once

#include <protobuf-c/protobuf-c.h>

typedef struct Arena {
    struct ArenaBlock *blocks;
} Arena;

/* Zeroed. */
void *arena_allocate(Arena *arena, size_t count, size_t size);
void *arena_message(Arena *arena, const ProtobufCMessageDescriptor *type);
void arena_clear(Arena *arena);

static inline void arena_clear_cleanup(Arena *arena) {
    arena_clear(arena);
}

/* Room for a repeated field of messages. */
#define ARENA_LIST(arena, count) arena_allocate(arena, count, sizeof(void *))
