/*
 * Reads the headers of a CUDA fat binary, for `oncecache units`, for keys, and for the compiler
 * wrapper's search for paths. NVIDIA does not document the format, so these offsets come from
 * nvcc's output, and the tests check them against it. All numbers are little-endian.
 *
 * - The outer header: magic (at 0), version (4), header size (6), size of all images (8).
 * - Then the images, back to back. Each has a header: kind (0), header size (4), padded size of its
 *   code (8), compressed size (16), architecture (28), flags (40), uncompressed size (56).
 *
 * A unit's hash depends only on the outer header, so an image of an unknown kind or encoding is
 * listed, not refused.
 */
#include <inttypes.h>
#include <string.h>

#include "client/lib/fatbin/fatbin.h"

#define MAGIC "\x50\xed\x55\xba"
#define VERSION 1
#define HEADER_SIZE 16
/* nvcc writes at least 64 bytes. Listing an image needs only the fields up to its flags. */
#define IMAGE_HEADER_SIZE_MIN 48
#define IMAGE_HEADER_SIZE_FULL 64

#define FLAG_LZ4 0x2000
#define FLAG_ZSTD 0x8000
#define FLAGS_ENCODING 0xf000
/* As in sm_90a and sm_100f. */
#define FLAG_ARCHITECTURE_SPECIFIC 0x100000
#define FLAG_FAMILY_SPECIFIC 0x200000

/* As nvcc's -code option spells it. */
static const char *kind_name(uint64_t kind) {
    switch (kind) {
    case 1:
        return "compute";
    case 2:
        return "sm";
    case 8:
        return "lto";
    default:
        return "other";
    }
}

bool cuda_find(ByteSpan *bytes) {
    const uint8_t *end = bytes->data + bytes->size;

    for (const uint8_t *at = bytes->data;
         (at = memmem(at, (size_t)(end - at), MAGIC, strlen(MAGIC))); at++) {
        *bytes = (ByteSpan){at, (size_t)(end - at)};
        /* Four bytes can match by chance, so also expect a small version and header size. */
        if (bytes->size >= 8 && span_number(*bytes, 4, 2) <= UINT8_MAX &&
            span_number(*bytes, 6, 2) <= UINT8_MAX)
            return true;
    }
    return false;
}

Status cuda_header_read(ByteSpan *unit, ByteSpan *images) {
    TRY(span_require(*unit, 0, HEADER_SIZE, "its header"));
    uint64_t version = span_number(*unit, 4, 2), header_size = span_number(*unit, 6, 2),
             size = span_number(*unit, 8, 8);

    if (version != VERSION)
        return error_set(ONCECACHE_E_INVALID, "version %" PRIu64 " is not known", version);
    if (header_size < HEADER_SIZE)
        return error_set(ONCECACHE_E_INVALID, "its header claims only %" PRIu64 " bytes",
                         header_size);
    TRY(span_require(*unit, header_size, size, "its code"));
    unit->size = header_size + size;
    *images = span_from(*unit, header_size);
    return ONCECACHE_OK;
}

static void encoding_read(ByteSpan header, CudaImage *image) {
    uint64_t bits = image->flags & FLAGS_ENCODING, compressed_size = span_number(header, 16, 4);

    image->encoding = CUDA_UNKNOWN_ENCODING;
    /* A shorter header is a layout that we have not seen, whose flags may mean something else. */
    if (header.size < IMAGE_HEADER_SIZE_FULL)
        return;
    if (bits == 0) {
        image->encoding = CUDA_PLAIN;
    } else if ((bits == FLAG_LZ4 || bits == FLAG_ZSTD) && compressed_size <= image->code.size) {
        image->encoding = bits == FLAG_LZ4 ? CUDA_LZ4 : CUDA_ZSTD;
        image->code.size = compressed_size;
        image->plain_size = span_number(header, 56, 8);
    }
}

Status cuda_image_read(ByteSpan *images, CudaImage *image) {
    TRY(span_require(*images, 0, IMAGE_HEADER_SIZE_MIN, "an image's header"));
    ByteSpan header = {images->data, span_number(*images, 4, 4)};
    uint64_t size = span_number(*images, 8, 8);

    if (header.size < IMAGE_HEADER_SIZE_MIN)
        return error_set(ONCECACHE_E_INVALID, "an image's header claims only %zu bytes",
                         header.size);
    TRY(span_require(*images, header.size, size, "an image"));
    *image = (CudaImage){.kind = span_number(header, 0, 2),
                         .architecture = span_number(header, 28, 4),
                         .flags = span_number(header, 40, 8),
                         .code = {header.data + header.size, size}};
    encoding_read(header, image);
    *images = span_from(*images, header.size + size);
    return ONCECACHE_OK;
}

static Status cuda_read(ByteSpan *unit, FILE *architectures) {
    ByteSpan images;
    CudaImage image;

    TRY(cuda_header_read(unit, &images));
    while (images.size > 0) {
        TRY(cuda_image_read(&images, &image));
        fprintf(architectures, " %s_%" PRIu64 "%s%s", kind_name(image.kind), image.architecture,
                image.flags & FLAG_ARCHITECTURE_SPECIFIC ? "a" : "",
                image.flags & FLAG_FAMILY_SPECIFIC ? "f" : "");
    }
    return ONCECACHE_OK;
}

const FatbinFormat cuda_format = {"cuda", MAGIC, cuda_read};
