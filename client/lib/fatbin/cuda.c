/*
 * CUDA's fat binary: a header, and then images back to back, each with a header of its own. NVIDIA
 * documents neither, so the offsets here are those of nvcc's output, and the tests hold them to it.
 * The hash depends only on the outer header: an image of an unknown kind is listed, not refused.
 */
#include <inttypes.h>

#include "client/lib/fatbin/fatbin.h"

#define VERSION 1
#define HEADER_SIZE 16
/* As far as the flags, which is all that is read of it. */
#define IMAGE_HEADER_SIZE 48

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

static void image_describe(ByteSpan image, FILE *architectures) {
    uint64_t flags = span_number(image, 40, 8);

    fprintf(architectures, " %s_%" PRIu64 "%s%s", kind_name(span_number(image, 0, 2)),
            span_number(image, 28, 4), flags & FLAG_ARCHITECTURE_SPECIFIC ? "a" : "",
            flags & FLAG_FAMILY_SPECIFIC ? "f" : "");
}

static Status images_read(ByteSpan images, FILE *architectures) {
    while (images.size > 0) {
        TRY(span_require(images, 0, IMAGE_HEADER_SIZE, "an image's header"));
        uint64_t header_size = span_number(images, 4, 4), size = span_number(images, 8, 8);

        if (header_size < IMAGE_HEADER_SIZE)
            return error_set(ONCECACHE_E_INVALID, "an image's header claims only %" PRIu64 " bytes",
                             header_size);
        TRY(span_require(images, header_size, size, "an image"));
        image_describe(images, architectures);
        images = span_from(images, header_size + size);
    }
    return ONCECACHE_OK;
}

static Status cuda_read(ByteSpan *unit, FILE *architectures) {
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
    return images_read(span_from(*unit, header_size), architectures);
}

const FatbinFormat cuda_format = {"cuda", "\x50\xed\x55\xba", cuda_read};
