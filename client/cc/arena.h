/*
 * Memory for one call of the wrapper. It makes thousands of small strings that all live until it
 * ends, so they are freed together.
 */
#pragma once

#include <stdbool.h>

#include "base/cleanup.h"
#include "base/error.h"

typedef struct Arena {
    struct ArenaBlock *blocks;
} Arena;

typedef struct Bytes {
    const char *data;
    size_t size;
} Bytes;

/* Zeroed. Aborts without memory, as no compiler would run then either. */
void *arena_allocate(Arena *arena, size_t size);

/* Gives an array with room for one more item than its `count`, which only ever grows by one. */
void *arena_extend(Arena *arena, void *items, size_t count, size_t item_size);

char *arena_copy(Arena *arena, const char *text, size_t size);
char *arena_format(Arena *arena, const char *format, ...) PRINTF_LIKE(2);

/*
 * Reads a whole file, and ends it with a NUL. Not a mapping, which would kill us if someone
 * cut the file short.
 */
Status arena_read_path(Arena *arena, const char *path, Bytes *bytes);

void arena_clear(Arena *arena);

static inline void arena_clear_cleanup(Arena *arena) {
    arena_clear(arena);
}

/* Takes the next line off `rest`, without its newline. False at the end. */
bool bytes_next_line(Bytes *rest, Bytes *line);
bool bytes_start_with(Bytes bytes, const char *prefix);
bool bytes_contain(Bytes bytes, const char *text);
