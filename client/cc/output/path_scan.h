/*
 * Where paths turn up in what a compiler makes. In a message they can be exchanged for the
 * caller's. In the output they cannot, and the result is good only for callers with the same ones.
 */
#pragma once

#include "client/cc/strlist.h"

/* The output, and the unpacked form of all that is compressed in its fat binaries. */
typedef struct Haystack {
    Arena *arena;
    Bytes *pieces;
    size_t count;
    bool opaque; /* something could not be unpacked, so it may hold anything */
    WordSet absent_folders, present_folders;
} Haystack;

Haystack haystack_make(Arena *arena, Bytes output);
bool haystack_has(const Haystack *haystack, const char *text);
bool haystack_has_path(Haystack *haystack, const char *path);

/* Whether nvcc has given symbols a name that holds a hash of this source's path. */
bool haystack_has_module_id(const Haystack *haystack, const char *source);

/* Whether it is relocatable device code whose names nvcc has made unique with its process id. */
bool haystack_has_random_module_id(const Haystack *haystack, const char *source);

/* Puts each of `ours` where a message has the one of `theirs` with the same index as a location. */
Bytes messages_relocate(Arena *arena, Bytes messages, Words theirs, Words ours);

/* Takes out each of `paths` where messages_relocate() would exchange it. */
Bytes messages_without_locations(Arena *arena, Bytes messages, Words paths);
