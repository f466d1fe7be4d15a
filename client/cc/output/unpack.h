/*
 * Takes a compiler's output apart, so that it can be searched for paths and compared with another.
 * Device code may be compressed inside a CUDA fat binary, which may itself be inside an object.
 */
#pragma once

#include "client/cc/util/strlist.h"

typedef struct Piece {
    const char *name; /* of a cubin's section; otherwise empty */
    Bytes bytes;
} Piece;

typedef struct Unpacked {
    Piece *pieces;
    size_t count;
    bool undecodable; /* an image could not be decompressed, so it may contain anything */
} Unpacked;

bool bytes_are_ptx(Bytes bytes);

/* The whole output, followed by each compressed image, decompressed. */
Unpacked output_unpack(Arena *arena, Bytes output);

/*
 * The sections and images of nvcc's output, without what -lineinfo adds: the line tables of cubins
 * and PTX, and the headers of images, which name the source. Whatever has an unknown layout is kept
 * whole.
 */
Unpacked output_unpack_without_line_tables(Arena *arena, Bytes output);
