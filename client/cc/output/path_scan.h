/*
 * Searches a compiler's output file for paths, including inside the compressed images of CUDA fat
 * binaries. A path in the output cannot be rewritten, so the result is valid only for callers with
 * the same path. If an image cannot be decompressed, every search reports a match, which loses hits
 * but is never wrong.
 */
#pragma once

#include "client/cc/output/unpack.h"

typedef struct PathScanner {
    Arena *arena;
    Unpacked output;
    StrSet absent_folders, present_folders;
} PathScanner;

bool path_scanner_has(const PathScanner *scanner, const char *text);
bool path_scanner_has_path(PathScanner *scanner, const char *path);

/* The part of nvcc's module id that is the same in every folder, such as _4_k_cu_ for k.cu. */
const char *module_id_middle(Arena *arena, const char *source);

/* Whether nvcc has put a hash of the source's path into symbol names. */
bool path_scanner_has_module_id(const PathScanner *scanner, const char *source);

/* Whether nvcc has put its process id into symbol names. */
bool path_scanner_has_process_id(const PathScanner *scanner, const char *source);

/* Whether the output is relocatable device code with nvcc's process id in its symbol names. */
bool path_scanner_has_random_module_id(const PathScanner *scanner, const char *source);
