/*
 * HIP's fat binary, which clang's manual describes under "Clang Offload Bundler": a table of images
 * with their offsets, or all of that compressed behind a small header.
 */
#include <inttypes.h>
#include <string.h>

#include "client/lib/fatbin/fatbin.h"

#define MAGIC "__CLANG_OFFLOAD_BUNDLE__"
#define COUNT_OFFSET (sizeof MAGIC - 1)
#define TABLE_OFFSET (COUNT_OFFSET + 8)
/* The image's offset and size, and the length of the id that follows. */
#define ROW_SIZE 24
#define ID_MAX 255

/* An id is KIND-TRIPLE-TARGET, such as "hipv4-amdgcn-amd-amdhsa--gfx90a:xnack-". */
static const char *id_target(const char *id) {
    const char *target = id;

    /* Skip the kind, and three parts of the triple. */
    for (int i = 0; i < 4; i++) {
        const char *dash = strchr(target, '-');
        if (!dash)
            return id;
        target = dash + 1;
    }
    /* The fourth part is empty, or in older bundles absent. */
    target += *target == '-';
    return *target ? target : id;
}

static Status id_describe(ByteSpan bytes, FILE *architectures) {
    char id[ID_MAX + 1] = "";

    if (bytes.size == 0 || bytes.size > ID_MAX)
        return error_set(ONCECACHE_E_INVALID, "an image's name has %zu bytes", bytes.size);
    for (size_t i = 0; i < bytes.size; i++) {
        if (bytes.data[i] <= ' ' || bytes.data[i] > '~')
            return error_set(ONCECACHE_E_INVALID, "an image's name is not text");
        id[i] = (char)bytes.data[i];
    }
    /* Every bundle has an empty image for the host. */
    if (strncmp(id, "host-", 5) != 0)
        fprintf(architectures, " %s", id_target(id));
    return ONCECACHE_OK;
}

static Status hip_read(ByteSpan *unit, FILE *architectures) {
    size_t row = TABLE_OFFSET, end = 0;

    TRY(span_require(*unit, 0, TABLE_OFFSET, "its header"));
    for (uint64_t left = span_number(*unit, COUNT_OFFSET, 8); left > 0; left--) {
        TRY(span_require(*unit, row, ROW_SIZE, "its table of images"));
        uint64_t offset = span_number(*unit, row, 8), size = span_number(*unit, row + 8, 8),
                 id_size = span_number(*unit, row + 16, 8);

        row += ROW_SIZE;
        TRY(span_require(*unit, row, id_size, "an image's name"));
        TRY(id_describe((ByteSpan){unit->data + row, id_size}, architectures));
        row += id_size;
        TRY(span_require(*unit, offset, size, "an image"));
        /* A bundle does not state its size: it ends with its last image. */
        end = MAX(end, offset + size);
    }
    unit->size = MAX(end, row);
    return ONCECACHE_OK;
}

/*
 * The header has magic, version, method, two sizes (32 bits before version 3) and an 8-byte hash.
 */
Status compressed_read(ByteSpan *unit, Compressed *compressed) {
    TRY(span_require(*unit, 0, 8, "its header"));
    uint64_t version = span_number(*unit, 4, 2), method = span_number(*unit, 6, 2);
    size_t width = version == 2 ? 4 : 8, header_size = 8 + 2 * width + 8;

    if (version == 1)
        return error_set(ONCECACHE_E_INVALID,
                         "version 1 does not say where it ends; build with clang 19 or later, or "
                         "without --offload-compress");
    if (version != 2 && version != 3)
        return error_set(ONCECACHE_E_INVALID, "version %" PRIu64 " is not known", version);
    TRY(span_require(*unit, 0, header_size, "its header"));
    uint64_t size = span_number(*unit, 8, width);

    if (size < header_size)
        return error_set(ONCECACHE_E_INVALID, "it claims only %" PRIu64 " bytes", size);
    TRY(span_require(*unit, 0, size, "its code"));
    unit->size = size;
    *compressed = (Compressed){.method = method,
                               .plain_size = span_number(*unit, 8 + width, width),
                               .stream = span_from(*unit, header_size)};
    return ONCECACHE_OK;
}

/* The table is compressed too, and the library links no decompressor. */
static Status hip_compressed_read(ByteSpan *unit, FILE *architectures) {
    Compressed compressed;

    (void)architectures;
    return compressed_read(unit, &compressed);
}

const FatbinFormat hip_format = {"hip", MAGIC, hip_read};
const FatbinFormat hip_compressed_format = {"hip-compressed", "CCOB", hip_compressed_read};
