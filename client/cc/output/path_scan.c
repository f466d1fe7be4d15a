#include "client/cc/output/path_scan.h"

#include <ctype.h>
#include <lz4.h>
#include <zstd.h>

#include "base/files.h"
#include "client/cc/args/args.h"
#include "client/lib/fatbin/fatbin.h"

/* Bounds on all that one output may decompress to, as the sizes come from its own headers. */
#define DECOMPRESSED_SIZE_MAX GIB
#define COMPRESSION_RATIO_MAX 1000

static void buffer_add(PathScanner *scanner, Bytes buffer) {
    scanner->buffers =
        arena_extend(scanner->arena, scanner->buffers, scanner->count, sizeof buffer);
    scanner->buffers[scanner->count++] = buffer;
}

static bool image_decompress(PathScanner *scanner, const CudaImage *image, uint64_t *budget) {
    const char *data = (const char *)image->compressed.data;
    size_t size = image->compressed.size, plain_size = image->plain_size;

    if (image->encoding == CUDA_PLAIN)
        return true;
    if (image->encoding == CUDA_UNKNOWN_ENCODING || plain_size > *budget || size > INT_MAX)
        return false;
    *budget -= plain_size;
    char *plain = arena_allocate(scanner->arena, plain_size);
    buffer_add(scanner, (Bytes){plain, plain_size});
    if (image->encoding == CUDA_ZSTD)
        return ZSTD_decompress(plain, plain_size, data, size) == plain_size;
    return LZ4_decompress_safe(data, plain, (int)size, (int)plain_size) == (int)plain_size;
}

/* Decompresses the fat binary that `rest` starts with, and always advances `rest`. */
static bool fatbin_decompress(PathScanner *scanner, ByteSpan *rest, uint64_t *budget) {
    ByteSpan unit = *rest, images;
    CudaImage image;
    bool decoded = cuda_header_read(&unit, &images) >= 0;

    *rest = span_from(*rest, decoded ? unit.size : 1);
    while (decoded && images.size > 0)
        decoded =
            cuda_image_read(&images, &image) >= 0 && image_decompress(scanner, &image, budget);
    return decoded;
}

PathScanner path_scanner_make(Arena *arena, Bytes output) {
    PathScanner scanner = {arena};
    ByteSpan rest = {(const uint8_t *)output.data, output.size};
    uint64_t budget = MIN(DECOMPRESSED_SIZE_MAX, COMPRESSION_RATIO_MAX * (uint64_t)output.size);

    buffer_add(&scanner, output);
    while (cuda_find(&rest))
        scanner.undecodable |= !fatbin_decompress(&scanner, &rest, &budget);
    return scanner;
}

bool path_scanner_has(const PathScanner *scanner, const char *text) {
    for (size_t i = 0; i < scanner->count; i++)
        if (bytes_contain(scanner->buffers[i], text))
            return true;
    return scanner->undecodable;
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

/* For k.cu, as in _GLOBAL__N__ae0c841e_4_k_cu_... and _INTERNAL_ae0c841e_4_k_cu_... */
bool path_scanner_has_module_id(const PathScanner *scanner, const char *source) {
    const char *name = path_name(source);

    for (const char *c = name; *c; c++)
        if ((uint8_t)*c > INT8_MAX)
            return true; /* the mangling of non-ASCII names is unknown */
    return path_scanner_has(
        scanner, name_mangle(arena_format(scanner->arena, "_%zu_%s_", strlen(name), name)));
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

    for (size_t i = 0; i < scanner->count; i++)
        if (buffer_has_random_module_id(scanner->buffers[i], suffix))
            return true;
    return false;
}

bool path_scanner_has_random_module_id(const PathScanner *scanner, const char *source) {
    return (path_scanner_has(scanner, "__fatbinwrap_") ||
            path_scanner_has(scanner, "__nv_static_")) &&
           path_scanner_has_process_id(scanner, source);
}
