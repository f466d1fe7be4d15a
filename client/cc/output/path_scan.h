/*
 * Where paths turn up in what a compiler makes. In a message they can be exchanged for the
 * caller's. In the output they cannot, and the result is good only for callers with the same ones.
 */
#pragma once

#include "client/cc/util/strlist.h"

/* The output, and the unpacked form of all that is compressed in its fat binaries. */
typedef struct PathScanner {
    Arena *arena;
    Bytes *buffers;
    size_t count;
    bool undecodable; /* something could not be unpacked, so it may hold anything */
    StrSet absent_folders, present_folders;
} PathScanner;

PathScanner path_scanner_make(Arena *arena, Bytes output);
bool path_scanner_has(const PathScanner *scanner, const char *text);
bool path_scanner_has_path(PathScanner *scanner, const char *path);

/* Whether nvcc has given symbols a name that holds a hash of this source's path. */
bool path_scanner_has_module_id(const PathScanner *scanner, const char *source);

/* Whether it is relocatable device code whose names nvcc has made unique with its process id. */
bool path_scanner_has_random_module_id(const PathScanner *scanner, const char *source);
