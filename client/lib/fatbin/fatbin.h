/*
 * Fat binaries: the containers in which compilers put the device code of one compilation unit, an
 * image for each architecture. Only their headers are read here. An image is never interpreted.
 */
#pragma once

#include <stdio.h>

#include "base/cleanup.h"
#include "base/error.h"

/* Bytes from outside, at any alignment. */
typedef struct ByteSpan {
    const uint8_t *data;
    size_t size;
} ByteSpan;

static inline ByteSpan span_from(ByteSpan span, size_t offset) {
    return (ByteSpan){span.data + offset, span.size - offset};
}

/* Little-endian. The caller has checked that the span reaches that far. */
static inline uint64_t span_number(ByteSpan span, size_t offset, size_t width) {
    uint64_t number = 0;

    while (width-- > 0)
        number = number << 8 | span.data[offset + width];
    return number;
}

/* Fails, naming `what`, unless the span holds `size` bytes at `offset`. */
Status span_require(ByteSpan span, uint64_t offset, uint64_t size, const char *what);

typedef struct FatbinFormat {
    const char *name;
    const char *magic;
    /* Cuts `unit` down to the one that it starts with, and prints " NAME" for each image. */
    Status (*read)(ByteSpan *unit, FILE *architectures);
} FatbinFormat;

extern const FatbinFormat cuda_format, hip_format, hip_compressed_format;

/* NULL if no fat binary starts here. */
const FatbinFormat *fatbin_format_of(ByteSpan span);

/* What the header of a compressed HIP bundle says. */
typedef struct Compressed {
    enum {
        COMPRESSED_ZLIB,
        COMPRESSED_ZSTD
    } method;
    uint64_t plain_size;
    ByteSpan stream;
} Compressed;

Status compressed_read(ByteSpan *unit, Compressed *compressed);

DEFINE_CLEANUP(oncecache_fatbin *, oncecache_fatbin_free)
