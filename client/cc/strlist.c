#include "client/cc/strlist.h"

#define FIRST_SET_CAPACITY 64

void words_add(Arena *arena, Words *words, const char *word) {
    if (words->count == 0)
        words->items = arena_extend(arena, NULL, 0, sizeof *words->items);
    words->items[words->count++] = word;
    words->items = arena_extend(arena, words->items, words->count, sizeof *words->items);
}

void words_add_all(Arena *arena, Words *words, Words more) {
    for (size_t i = 0; i < more.count; i++)
        words_add(arena, words, more.items[i]);
}

static size_t words_length(Words words) {
    size_t length = 0;

    for (size_t i = 0; i < words.count; i++)
        length += strlen(words.items[i]);
    return length;
}

const char *words_join(Arena *arena, Words words, const char *separator) {
    char *text = arena_allocate(arena, words_length(words) + words.count * strlen(separator) + 1);
    char *end = text;

    for (size_t i = 0; i < words.count; i++)
        end = stpcpy(stpcpy(end, i > 0 ? separator : ""), words.items[i]);
    return text;
}

Words words_cut(Arena *arena, const char *text, const char *separators) {
    Words words = {0};

    while (*(text += strspn(text, separators))) {
        size_t length = strcspn(text, separators);
        words_add(arena, &words, arena_copy(arena, text, length));
        text += length;
    }
    return words;
}

const char *variables_find(Words variables, const char *name) {
    for (size_t i = variables.count; i-- > 0;)
        if (word_starts_with(variables.items[i], name) && variables.items[i][strlen(name)] == '=')
            return variables.items[i] + strlen(name) + 1;
    return NULL;
}

Bytes words_pack(Arena *arena, Words words) {
    size_t size = words_length(words) + words.count;
    char *data = arena_allocate(arena, size), *end = data;

    for (size_t i = 0; i < words.count; i++)
        end = stpcpy(end, words.items[i]) + 1;
    return (Bytes){data, size};
}

Words words_unpack(Arena *arena, Bytes packed) {
    const char *word = arena_copy(arena, packed.data, packed.size), *end = word + packed.size;
    Words words = {0};

    for (; word + strlen(word) < end; word += strlen(word) + 1)
        words_add(arena, &words, word);
    return words;
}

/* The word's slot, or the free one where it belongs. */
static size_t *slot_find(const WordSet *set, const char *word) {
    uint64_t hash = UINT64_C(0xcbf29ce484222325); /* FNV-1a */

    for (const char *c = word; *c; c++)
        hash = (hash ^ (uint8_t)*c) * UINT64_C(0x100000001b3);
    for (;; hash++) {
        size_t *slot = &set->slots[hash & (set->capacity - 1)];
        if (*slot == 0 || word_is(set->words.items[*slot - 1], word))
            return slot;
    }
}

size_t word_set_find(const WordSet *set, const char *word) {
    size_t slot = set->capacity > 0 ? *slot_find(set, word) : 0;

    return slot > 0 ? slot - 1 : NOT_IN_SET;
}

size_t word_set_add(Arena *arena, WordSet *set, const char *word) {
    if (2 * set->words.count >= set->capacity) {
        set->capacity = MAX(4 * set->capacity, FIRST_SET_CAPACITY);
        set->slots = arena_allocate(arena, set->capacity * sizeof *set->slots);
        for (size_t i = 0; i < set->words.count; i++)
            *slot_find(set, set->words.items[i]) = i + 1;
    }
    size_t *slot = slot_find(set, word);
    if (*slot == 0) {
        words_add(arena, &set->words, arena_copy(arena, word, strlen(word)));
        *slot = set->words.count;
    }
    return *slot - 1;
}

bool word_matches(const char *word, const char *patterns) {
    while (*(patterns += strspn(patterns, " "))) {
        size_t length = strcspn(patterns, " ");
        bool open = patterns[length - 1] == '*';
        if (strncmp(word, patterns, length - open) == 0 && (open || word[length] == '\0'))
            return true;
        patterns += length;
    }
    return false;
}
