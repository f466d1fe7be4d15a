/*
 * Fat binaries: the containers in which compilers store one compilation unit's device code, with an
 * image for each architecture. Only the headers are parsed here, never an image's code.
 */
#pragma once

#include <assert.h>
#include <stdio.h>

#include "base/cleanup.h"
#include "base/error.h"
#include "client/lib/handles.h"

/* Untrusted bytes, at any alignment. */
typedef struct ByteSpan {
    const uint8_t *data;
    size_t size;
} ByteSpan;

static inline ByteSpan span_from(ByteSpan span, size_t offset) {
    assert(offset <= span.size);
    return (ByteSpan){span.data + offset, span.size - offset};
}

/* Reads a little-endian number. Check the range with span_require() first. */
static inline uint64_t span_number(ByteSpan span, size_t offset, size_t width) {
    uint64_t number = 0;

    assert(width <= sizeof number && offset + width <= span.size);
    while (width-- > 0)
        number = number << 8 | span.data[offset + width];
    return number;
}

/* Fails, naming `what`, unless the span holds `size` bytes at `offset`. */
Status span_require(ByteSpan span, uint64_t offset, uint64_t size, const char *what);

typedef struct FatbinFormat {
    const char *name;
    const char *magic;
    /* Shrinks `unit` to the fat binary that it starts with, and prints " NAME" for each image. */
    Status (*read)(ByteSpan *unit, FILE *architectures);
} FatbinFormat;

extern const FatbinFormat cuda_format, hip_format, hip_compressed_format;

/* NULL if no fat binary starts here. */
const FatbinFormat *fatbin_format_of(ByteSpan span);

typedef enum CudaEncoding {
    CUDA_PLAIN,
    CUDA_LZ4, /* one LZ4 block; the default before CUDA 13 */
    CUDA_ZSTD,
    CUDA_UNKNOWN_ENCODING,
} CudaEncoding;

/* The code for one architecture in a CUDA fat binary. */
typedef struct CudaImage {
    uint64_t kind, architecture, flags;
    CudaEncoding encoding;
    ByteSpan code;       /* as it is stored */
    uint64_t plain_size; /* set only for LZ4 and zstd */
} CudaImage;

/*
 * Advances `bytes` to the next thing in it that looks like a CUDA fat binary, of any version.
 * Returns false if there is none.
 */
bool cuda_find(ByteSpan *bytes);

/* Shrinks `unit` to the fat binary that it starts with, and returns the bytes after its header. */
Status cuda_header_read(ByteSpan *unit, ByteSpan *images);

/* Reads the first image, and advances `images` past it. */
Status cuda_image_read(ByteSpan *images, CudaImage *image);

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
