#include "client/cc/arena.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define FIRST_CAPACITY 8

typedef struct ArenaBlock {
    struct ArenaBlock *next;
    max_align_t data[];
} ArenaBlock;

static void *block_add(Arena *arena, size_t size) {
    ArenaBlock *block = calloc(1, sizeof *block + size);

    if (!block)
        return NULL;
    block->next = arena->blocks;
    arena->blocks = block;
    return block->data;
}

void *arena_allocate(Arena *arena, size_t size) {
    void *data = block_add(arena, size);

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

static Status arena_read(Arena *arena, int fd, Bytes *bytes) {
    struct stat file;

    if (fstat(fd, &file) < 0)
        return error_from_errno("cannot read a file");
    size_t size = 0, capacity = (size_t)file.st_size;
    char *data = block_add(arena, capacity + 1);
    if (!data)
        return error_no_memory();
    for (ssize_t got; size < capacity; size += (size_t)got)
        if ((got = pread(fd, data + size, capacity - size, (off_t)size)) <= 0)
            return error_set(ONCECACHE_E_SYSTEM, "cannot read a file to its end");
    *bytes = (Bytes){data, size};
    return ONCECACHE_OK;
}

Status arena_read_path(Arena *arena, const char *path, Bytes *bytes) {
    AUTO(close) int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);

    return fd < 0 ? error_from_errno("cannot open %s", path) : arena_read(arena, fd, bytes);
}

void arena_clear(Arena *arena) {
    while (arena->blocks) {
        ArenaBlock *block = arena->blocks;
        arena->blocks = block->next;
        free(block);
    }
}

bool bytes_next_line(Bytes *rest, Bytes *line) {
    if (rest->size == 0)
        return false;
    const char *end = memchr(rest->data, '\n', rest->size);
    *line = (Bytes){rest->data, end ? (size_t)(end - rest->data) : rest->size};
    size_t used = line->size + (end != NULL);
    *rest = (Bytes){rest->data + used, rest->size - used};
    return true;
}

bool bytes_start_with(Bytes bytes, const char *prefix) {
    return bytes.size >= strlen(prefix) && memcmp(bytes.data, prefix, strlen(prefix)) == 0;
}

bool bytes_contain(Bytes bytes, const char *text) {
    return memmem(bytes.data, bytes.size, text, strlen(text)) != NULL;
}
