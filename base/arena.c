#include "base/arena.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/cleanup.h"

#define FIRST_CAPACITY 8

typedef struct ArenaBlock {
    struct ArenaBlock *next;
    max_align_t data[];
} ArenaBlock;

void *arena_try_allocate(Arena *arena, size_t size) {
    ArenaBlock *block = calloc(1, sizeof *block + size);

    if (!block)
        return NULL;
    block->next = arena->blocks;
    arena->blocks = block;
    return block->data;
}

void *arena_allocate(Arena *arena, size_t size) {
    void *data = arena_try_allocate(arena, size);

    if (!data)
        abort();
    return data;
}

/* The capacity is not stored: it is the next power of two. */
void *arena_extend(Arena *arena, void *items, size_t count, size_t item_size) {
    if (count == 0)
        return arena_allocate(arena, FIRST_CAPACITY * item_size);
    if (count < FIRST_CAPACITY || !powerof2(count))
        return items;
    return memcpy(arena_allocate(arena, 2 * count * item_size), items, count * item_size);
}

char *arena_copy(Arena *arena, const char *text, size_t size) {
    return memcpy(arena_allocate(arena, size + 1), text, size);
}

char *arena_format(Arena *arena, const char *format, ...) {
    AUTO(free) char *text = NULL;
    va_list arguments;

    va_start(arguments, format);
    int size = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (size < 0)
        abort();
    return arena_copy(arena, text, (size_t)size);
}

void *arena_message(Arena *arena, const ProtobufCMessageDescriptor *type) {
    void *message = arena_allocate(arena, type->sizeof_message);

    protobuf_c_message_init(type, message);
    return message;
}

void arena_clear(Arena *arena) {
    while (arena->blocks) {
        ArenaBlock *block = arena->blocks;
        arena->blocks = block->next;
        free(block);
    }
}
