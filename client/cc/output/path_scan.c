#include "client/cc/output/path_scan.h"

#include <ctype.h>
#include <stdio.h>

#include "base/files.h"
#include "client/cc/args/args.h"

/* PTX spells a string as numbers: "47, 97" for "/a". */
static const char *text_as_in_ptx(Arena *arena, const char *text) {
    char *numbers = arena_allocate(arena, strlen(text) * strlen("255, ") + 1), *end = numbers;

    for (; *text; text++)
        end += sprintf(end, text[1] ? "%u, " : "%u", (uint8_t)*text);
    return numbers;
}

bool path_scanner_has(const PathScanner *scanner, const char *text) {
    for (size_t i = 0; i < scanner->output.count; i++) {
        Bytes bytes = scanner->output.pieces[i].bytes;
        if (bytes_contain(bytes, text) ||
            (bytes_are_ptx(bytes) && bytes_contain(bytes, text_as_in_ptx(scanner->arena, text))))
            return true;
    }
    return scanner->output.undecodable;
}

/*
 * Searches for the folder first: thousands of headers share a few, and one search excludes them
 * all.
 */
bool path_scanner_has_path(PathScanner *scanner, const char *path) {
    while (str_starts_with(path, "./"))
        path += strlen("./");
    const char *folder = arena_copy(scanner->arena, path, (size_t)(path_name(path) - path));

    if (strset_find(&scanner->absent_folders, folder) != NOT_IN_SET)
        return false;
    if (strset_find(&scanner->present_folders, folder) == NOT_IN_SET &&
        !path_scanner_has(scanner, folder)) {
        strset_add(scanner->arena, &scanner->absent_folders, folder);
        return false;
    }
    strset_add(scanner->arena, &scanner->present_folders, folder);
    return path_scanner_has(scanner, path);
}

/* Mangles `name` in place, as nvcc does for symbols. */
static char *name_mangle(char *name) {
    for (char *c = name; *c; c++)
        if (!isalnum((uint8_t)*c))
            *c = '_';
    return name;
}

/* As in _GLOBAL__N__ae0c841e_4_k_cu_... and _INTERNAL_ae0c841e_4_k_cu_... */
const char *module_id_middle(Arena *arena, const char *source) {
    const char *name = path_name(source);

    return name_mangle(arena_format(arena, "_%zu_%s_", strlen(name), name));
}

bool path_scanner_has_module_id(const PathScanner *scanner, const char *source) {
    for (const char *c = path_name(source); *c; c++)
        if ((uint8_t)*c > INT8_MAX)
            return true; /* the mangling of non-ASCII names is unknown */
    return path_scanner_has(scanner, module_id_middle(scanner->arena, source));
}

/* As in __fatbinwrap_073bfb7e_4_k_cu_0838007b_21150, for a unit without an external symbol. */
static bool buffer_has_random_module_id(Bytes buffer, const char *suffix) {
    static const size_t hash_size = 8;
    const char *at = buffer.data, *end = at + buffer.size;

    while ((at = memmem(at, (size_t)(end - at), suffix, strlen(suffix)))) {
        const char *hash = at + strlen(suffix), *after = hash;
        while (after < end && isxdigit((uint8_t)*after))
            after++;
        if (after == hash + hash_size && end - after > 1 && *after == '_' &&
            isdigit((uint8_t)after[1]))
            return true;
        at++;
    }
    return false;
}

bool path_scanner_has_process_id(const PathScanner *scanner, const char *source) {
    const char *suffix = name_mangle(arena_format(scanner->arena, "%s_", path_suffix(source)));

    for (size_t i = 0; i < scanner->output.count; i++)
        if (buffer_has_random_module_id(scanner->output.pieces[i].bytes, suffix))
            return true;
    return false;
}

bool path_scanner_has_random_module_id(const PathScanner *scanner, const char *source) {
    return (path_scanner_has(scanner, "__fatbinwrap_") ||
            path_scanner_has(scanner, "__nv_static_")) &&
           path_scanner_has_process_id(scanner, source);
}
