#include "client/cc/output/path_scan.h"

#include <ctype.h>
#include <zstd.h>

#include "base/files.h"
#include "client/cc/args/args.h"

#define FATBIN_MAGIC "\x50\xed\x55\xba\x01\x00\x10\x00" /* with its version and header size */
#define IMAGE_IS_LZ4 0x2000
#define IMAGE_IS_ZSTD 0x8000
#define IMAGE_IS_PACKED 0xf000 /* these two, or in some other way */
#define UNPACKED_SIZE_MAX GIB

typedef struct FatbinHeader {
    char magic[8];
    uint64_t size; /* of the images that follow */
} FatbinHeader;

typedef struct ImageHeader {
    uint16_t kind, version;
    uint32_t header_size;
    uint64_t size;
    uint32_t packed_size;
    uint32_t unused[5];
    uint64_t flags, reserved, unpacked_size;
} ImageHeader;

/* A length of 15 goes on in the bytes that follow. */
static size_t lz4_length(size_t length, const uint8_t **at, const uint8_t *end) {
    for (bool more = length == 15; more && *at < end; (*at)++) {
        length += **at;
        more = **at == UINT8_MAX;
    }
    return length;
}

/* An LZ4 block, as toolkits before CUDA 13 write by default. */
static bool lz4_unpack(Bytes packed, char *out, size_t size) {
    const uint8_t *at = (const uint8_t *)packed.data, *end = at + packed.size;
    size_t done = 0;

    while (at < end) {
        uint8_t token = *at++;
        size_t length = lz4_length(token >> 4, &at, end);
        if (length > (size_t)(end - at) || length > size - done)
            return false;
        memcpy(out + done, at, length);
        at += length, done += length;
        if (end - at < 2 || done == size)
            break;

        size_t distance = at[0] | (size_t)at[1] << 8;
        at += 2;
        length = lz4_length(token & 15, &at, end) + 4;
        if (distance == 0 || distance > done || length > size - done)
            return false;
        for (; length > 0; length--, done++)
            out[done] = out[done - distance];
    }
    return done == size;
}

static void buffer_add(PathScanner *path_scanner, Bytes buffer) {
    path_scanner->buffers = arena_extend(path_scanner->arena, path_scanner->buffers,
                                         path_scanner->count, sizeof buffer);
    path_scanner->buffers[path_scanner->count++] = buffer;
}

static bool image_unpack(PathScanner *path_scanner, const ImageHeader *image, const char *data,
                         uint64_t *budget) {
    size_t size = image->unpacked_size;

    if (!(image->flags & IMAGE_IS_PACKED))
        return true;
    if (image->packed_size > image->size || size > *budget)
        return false;
    *budget -= size;
    char *out = arena_allocate(path_scanner->arena, size);
    buffer_add(path_scanner, (Bytes){out, size});
    if ((image->flags & IMAGE_IS_PACKED) == IMAGE_IS_ZSTD)
        return ZSTD_decompress(out, size, data, image->packed_size) == size;
    return (image->flags & IMAGE_IS_PACKED) == IMAGE_IS_LZ4 &&
           lz4_unpack((Bytes){data, image->packed_size}, out, size);
}

/* Moves `*at` past the fat binary. */
static bool fatbin_unpack(PathScanner *path_scanner, const char **at, const char *end,
                          uint64_t *budget) {
    FatbinHeader header;
    ImageHeader image;

    if ((size_t)(end - *at) < sizeof header)
        return false;
    memcpy(&header, *at, sizeof header);
    *at += sizeof header;
    if (header.size > (size_t)(end - *at))
        return false;
    for (end = *at + header.size; *at < end; *at += image.header_size + image.size) {
        size_t left = (size_t)(end - *at);
        if (left < sizeof image)
            return false;
        memcpy(&image, *at, sizeof image);
        if (image.header_size < sizeof image || image.header_size > left ||
            image.size > left - image.header_size ||
            !image_unpack(path_scanner, &image, *at + image.header_size, budget))
            return false;
    }
    return true;
}

PathScanner path_scanner_make(Arena *arena, Bytes output) {
    PathScanner path_scanner = {arena};
    const char *at = output.data, *end = at + output.size;
    uint64_t budget = MIN(UNPACKED_SIZE_MAX, 1000 * (uint64_t)output.size);

    buffer_add(&path_scanner, output);
    while (!path_scanner.undecodable &&
           (at = memmem(at, (size_t)(end - at), FATBIN_MAGIC, sizeof FATBIN_MAGIC - 1)))
        path_scanner.undecodable = !fatbin_unpack(&path_scanner, &at, end, &budget);
    return path_scanner;
}

bool path_scanner_has(const PathScanner *path_scanner, const char *text) {
    for (size_t i = 0; i < path_scanner->count; i++)
        if (bytes_contain(path_scanner->buffers[i], text))
            return true;
    return path_scanner->undecodable;
}

/* Thousands of headers lie in a few folders, and one search rules out all of a folder. */
bool path_scanner_has_path(PathScanner *path_scanner, const char *path) {
    while (str_starts_with(path, "./"))
        path += strlen("./");
    const char *folder = arena_copy(path_scanner->arena, path, (size_t)(path_name(path) - path));

    if (strset_find(&path_scanner->absent_folders, folder) != NOT_IN_SET)
        return false;
    if (strset_find(&path_scanner->present_folders, folder) == NOT_IN_SET &&
        !path_scanner_has(path_scanner, folder)) {
        strset_add(path_scanner->arena, &path_scanner->absent_folders, folder);
        return false;
    }
    strset_add(path_scanner->arena, &path_scanner->present_folders, folder);
    return path_scanner_has(path_scanner, path);
}

/* As nvcc spells it in a symbol. Works in place. */
static char *name_mangle(char *name) {
    for (char *c = name; *c; c++)
        if (!isalnum((uint8_t)*c))
            *c = '_';
    return name;
}

/* For k.cu, as in _GLOBAL__N__ae0c841e_4_k_cu_... and _INTERNAL_ae0c841e_4_k_cu_... */
bool path_scanner_has_module_id(const PathScanner *path_scanner, const char *source) {
    const char *name = path_name(source);

    for (const char *c = name; *c; c++)
        if ((uint8_t)*c > INT8_MAX)
            return true; /* who knows how that is spelled */
    return path_scanner_has(path_scanner, name_mangle(arena_format(path_scanner->arena, "_%zu_%s_",
                                                                   strlen(name), name)));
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

bool path_scanner_has_random_module_id(const PathScanner *path_scanner, const char *source) {
    const char *suffix = name_mangle(arena_format(path_scanner->arena, "%s_", path_suffix(source)));

    if (!path_scanner_has(path_scanner, "__fatbinwrap_") &&
        !path_scanner_has(path_scanner, "__nv_static_"))
        return false;
    for (size_t i = 0; i < path_scanner->count; i++)
        if (buffer_has_random_module_id(path_scanner->buffers[i], suffix))
            return true;
    return false;
}
