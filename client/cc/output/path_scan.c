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

static void piece_add(Haystack *haystack, Bytes piece) {
    haystack->pieces =
        arena_extend(haystack->arena, haystack->pieces, haystack->count, sizeof piece);
    haystack->pieces[haystack->count++] = piece;
}

static bool image_unpack(Haystack *haystack, const ImageHeader *image, const char *data,
                         uint64_t *budget) {
    size_t size = image->unpacked_size;

    if (!(image->flags & IMAGE_IS_PACKED))
        return true;
    if (image->packed_size > image->size || size > *budget)
        return false;
    *budget -= size;
    char *out = arena_allocate(haystack->arena, size);
    piece_add(haystack, (Bytes){out, size});
    if ((image->flags & IMAGE_IS_PACKED) == IMAGE_IS_ZSTD)
        return ZSTD_decompress(out, size, data, image->packed_size) == size;
    return (image->flags & IMAGE_IS_PACKED) == IMAGE_IS_LZ4 &&
           lz4_unpack((Bytes){data, image->packed_size}, out, size);
}

/* Moves `*at` past the fat binary. */
static bool fatbin_unpack(Haystack *haystack, const char **at, const char *end, uint64_t *budget) {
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
            !image_unpack(haystack, &image, *at + image.header_size, budget))
            return false;
    }
    return true;
}

Haystack haystack_make(Arena *arena, Bytes output) {
    Haystack haystack = {arena};
    const char *at = output.data, *end = at + output.size;
    uint64_t budget = MIN(UNPACKED_SIZE_MAX, 1000 * (uint64_t)output.size);

    piece_add(&haystack, output);
    while (!haystack.opaque &&
           (at = memmem(at, (size_t)(end - at), FATBIN_MAGIC, sizeof FATBIN_MAGIC - 1)))
        haystack.opaque = !fatbin_unpack(&haystack, &at, end, &budget);
    return haystack;
}

bool haystack_has(const Haystack *haystack, const char *text) {
    for (size_t i = 0; i < haystack->count; i++)
        if (bytes_contain(haystack->pieces[i], text))
            return true;
    return haystack->opaque;
}

/* Thousands of headers lie in a few folders, and one search rules out all of a folder. */
bool haystack_has_path(Haystack *haystack, const char *path) {
    while (word_starts_with(path, "./"))
        path += strlen("./");
    const char *folder = arena_copy(haystack->arena, path, (size_t)(path_name(path) - path));

    if (word_set_find(&haystack->absent_folders, folder) != NOT_IN_SET)
        return false;
    if (word_set_find(&haystack->present_folders, folder) == NOT_IN_SET &&
        !haystack_has(haystack, folder)) {
        word_set_add(haystack->arena, &haystack->absent_folders, folder);
        return false;
    }
    word_set_add(haystack->arena, &haystack->present_folders, folder);
    return haystack_has(haystack, path);
}

/* As nvcc spells it in a symbol. Works in place. */
static char *name_mangle(char *name) {
    for (char *c = name; *c; c++)
        if (!isalnum((uint8_t)*c))
            *c = '_';
    return name;
}

/* For k.cu, as in _GLOBAL__N__ae0c841e_4_k_cu_... and _INTERNAL_ae0c841e_4_k_cu_... */
bool haystack_has_module_id(const Haystack *haystack, const char *source) {
    const char *name = path_name(source);

    for (const char *c = name; *c; c++)
        if ((uint8_t)*c > INT8_MAX)
            return true; /* who knows how that is spelled */
    return haystack_has(haystack,
                        name_mangle(arena_format(haystack->arena, "_%zu_%s_", strlen(name), name)));
}

/* As in __fatbinwrap_073bfb7e_4_k_cu_0838007b_21150, for a unit without an external symbol. */
static bool piece_has_random_module_id(Bytes piece, const char *suffix) {
    static const size_t hash_size = 8;
    const char *at = piece.data, *end = at + piece.size;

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

bool haystack_has_random_module_id(const Haystack *haystack, const char *source) {
    const char *suffix = name_mangle(arena_format(haystack->arena, "%s_", path_suffix(source)));

    if (!haystack_has(haystack, "__fatbinwrap_") && !haystack_has(haystack, "__nv_static_"))
        return false;
    for (size_t i = 0; i < haystack->count; i++)
        if (piece_has_random_module_id(haystack->pieces[i], suffix))
            return true;
    return false;
}

/* After a space, a quote or a colour's escape sequence. */
static bool location_may_start(Bytes messages, size_t at) {
    if (at == 0 || strchr(" \t\n\"", messages.data[at - 1]))
        return true;
    if (!strchr("mK", messages.data[at - 1]))
        return false;
    for (at--; at > 0 && strchr("0123456789;", messages.data[at - 1]);)
        at--;
    return at >= 2 && memcmp(messages.data + at - 2, "\033[", 2) == 0;
}

/* gcc and clang write "k.c:3:", and nvcc writes "k.cu(3):" or "at line 3 of k.cu". */
static bool location_is_at(Bytes messages, size_t at, const char *path) {
    size_t end = at + strlen(path);

    if (!*path || end >= messages.size || memcmp(messages.data + at, path, end - at) != 0)
        return false;
    return messages.data[end] == ':' || messages.data[end] == '(' ||
           (at >= 4 && memcmp(messages.data + at - 4, " of ", 4) == 0 &&
            isspace((uint8_t)messages.data[end]));
}

Bytes messages_relocate(Arena *arena, Bytes messages, Words theirs, Words ours) {
    Words from = {0}, to = {0}, pieces = {0};
    size_t copied = 0;

    for (size_t i = 0; i < MIN(theirs.count, ours.count); i++) {
        if (!word_is(theirs.items[i], ours.items[i]) && bytes_contain(messages, theirs.items[i])) {
            words_add(arena, &from, theirs.items[i]);
            words_add(arena, &to, ours.items[i]);
        }
    }
    if (from.count == 0 || memchr(messages.data, '\0', messages.size))
        return messages;
    for (size_t at = 0; at < messages.size; at++) {
        for (size_t i = 0; i < from.count && at >= copied && location_may_start(messages, at);
             i++) {
            if (!location_is_at(messages, at, from.items[i]))
                continue;
            words_add(arena, &pieces, arena_copy(arena, messages.data + copied, at - copied));
            words_add(arena, &pieces, to.items[i]);
            copied = at + strlen(from.items[i]);
        }
    }
    words_add(arena, &pieces, arena_copy(arena, messages.data + copied, messages.size - copied));
    const char *text = words_join(arena, pieces, "");
    return (Bytes){text, strlen(text)};
}

Bytes messages_without_locations(Arena *arena, Bytes messages, Words paths) {
    Words blanks = {0};

    while (blanks.count < paths.count)
        words_add(arena, &blanks, "");
    return messages_relocate(arena, messages, paths, blanks);
}
