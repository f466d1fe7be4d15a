#include "client/cc/util/strlist.h"

#include <assert.h>

#define FIRST_SET_CAPACITY 64

void strlist_add(Arena *arena, StrList *list, const char *string) {
    if (list->count == 0)
        list->items = arena_extend(arena, NULL, 0, sizeof *list->items);
    list->items[list->count++] = string;
    list->items = arena_extend(arena, list->items, list->count, sizeof *list->items);
}

void strlist_add_all(Arena *arena, StrList *list, StrList other) {
    for (size_t i = 0; i < other.count; i++)
        strlist_add(arena, list, other.items[i]);
}

static size_t strlist_length(StrList list) {
    size_t length = 0;

    for (size_t i = 0; i < list.count; i++)
        length += strlen(list.items[i]);
    return length;
}

StrList strlist_from_vector(Arena *arena, char *const *vector) {
    StrList list = {0};

    for (; *vector; vector++)
        strlist_add(arena, &list, *vector);
    return list;
}

const char *strlist_join(Arena *arena, StrList list, const char *separator) {
    char *text = arena_allocate(arena, strlist_length(list) + list.count * strlen(separator) + 1);
    char *end = text;

    for (size_t i = 0; i < list.count; i++)
        end = stpcpy(stpcpy(end, i > 0 ? separator : ""), list.items[i]);
    return text;
}

StrList strlist_split(Arena *arena, const char *text, const char *separators) {
    StrList list = {0};

    while (*(text += strspn(text, separators))) {
        size_t length = strcspn(text, separators);
        strlist_add(arena, &list, arena_copy(arena, text, length));
        text += length;
    }
    return list;
}

const char *variables_find(StrList variables, const char *name) {
    for (size_t i = variables.count; i-- > 0;)
        if (str_starts_with(variables.items[i], name) && variables.items[i][strlen(name)] == '=')
            return variables.items[i] + strlen(name) + 1;
    return NULL;
}

Bytes strlist_pack(Arena *arena, StrList list) {
    size_t size = strlist_length(list) + list.count;
    char *data = arena_allocate(arena, size), *end = data;

    for (size_t i = 0; i < list.count; i++)
        end = stpcpy(end, list.items[i]) + 1;
    return (Bytes){data, size};
}

StrList strlist_unpack(Arena *arena, Bytes packed) {
    const char *string = arena_copy(arena, packed.data, packed.size), *end = string + packed.size;
    StrList list = {0};

    for (; string + strlen(string) < end; string += strlen(string) + 1)
        strlist_add(arena, &list, string);
    return list;
}

/* Returns the string's slot, or the free slot where it belongs. */
static size_t *slot_find(const StrSet *set, const char *string) {
    uint64_t hash = UINT64_C(0xcbf29ce484222325); /* FNV-1a */

    assert(powerof2(set->capacity) && set->list.count < set->capacity);
    for (const char *c = string; *c; c++)
        hash = (hash ^ (uint8_t)*c) * UINT64_C(0x100000001b3);
    for (;; hash++) {
        size_t *slot = &set->slots[hash & (set->capacity - 1)];
        if (*slot == 0 || str_equal(set->list.items[*slot - 1], string))
            return slot;
    }
}

size_t strset_find(const StrSet *set, const char *string) {
    size_t slot = set->capacity > 0 ? *slot_find(set, string) : 0;

    return slot > 0 ? slot - 1 : NOT_IN_SET;
}

size_t strset_add(Arena *arena, StrSet *set, const char *string) {
    if (2 * set->list.count >= set->capacity) {
        set->capacity = MAX(4 * set->capacity, FIRST_SET_CAPACITY);
        set->slots = arena_allocate(arena, set->capacity * sizeof *set->slots);
        for (size_t i = 0; i < set->list.count; i++)
            *slot_find(set, set->list.items[i]) = i + 1;
    }
    size_t *slot = slot_find(set, string);
    if (*slot == 0) {
        strlist_add(arena, &set->list, arena_copy(arena, string, strlen(string)));
        *slot = set->list.count;
    }
    return *slot - 1;
}

bool str_matches(const char *string, const char *patterns) {
    while (*(patterns += strspn(patterns, " "))) {
        size_t length = strcspn(patterns, " ");
        bool open = patterns[length - 1] == '*';
        if (strncmp(string, patterns, length - open) == 0 && (open || string[length] == '\0'))
            return true;
        patterns += length;
    }
    return false;
}
