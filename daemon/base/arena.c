#include "daemon/base/arena.h"

#include "daemon/base/allocate.h"

typedef struct ArenaBlock {
    struct ArenaBlock *next;
    max_align_t data[];
} ArenaBlock;

void *arena_allocate(Arena *arena, size_t count, size_t size) {
    ArenaBlock *block = allocate(1, sizeof *block + count * size);

    block->next = arena->blocks;
    arena->blocks = block;
    return block->data;
}

void *arena_message(Arena *arena, const ProtobufCMessageDescriptor *type) {
    void *message = arena_allocate(arena, 1, type->sizeof_message);

    protobuf_c_message_init(type, message);
    return message;
}

void arena_clear(Arena *arena) {
    for (ArenaBlock *block; (block = arena->blocks); free(block))
        arena->blocks = block->next;
}
