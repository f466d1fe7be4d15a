/* A growing array, for what a command collects before it acts. */
#pragma once

#include <stdlib.h>
#include <string.h>

#include "base/error.h"

typedef struct Vector {
    void *items;
    size_t count, capacity;
} Vector;

static inline Status vector_append(Vector *vector, const void *item, size_t size) {
    if (vector->count == vector->capacity) {
        size_t capacity = MAX(2 * vector->capacity, 16);
        void *grown = reallocarray(vector->items, capacity, size);
        if (!grown)
            return error_no_memory();
        vector->items = grown;
        vector->capacity = capacity;
    }
    memcpy((char *)vector->items + vector->count++ * size, item, size);
    return ONCECACHE_OK;
}

static inline void vector_sort(Vector *vector, size_t size,
                               int (*compare)(const void *, const void *)) {
    if (vector->count > 1)
        qsort(vector->items, vector->count, size, compare);
}

static inline void vector_clear_cleanup(Vector *vector) {
    free(vector->items);
}
