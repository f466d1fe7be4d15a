/* Finds the device compilation units in a file: ELF, an archive of ELF, or a bare fat binary. */
#pragma once

#include "proto/digest.h"

typedef struct FoundUnit {
    const char *member;  /* of an archive, or NULL */
    const char *section; /* or NULL */
    const char *format, *architectures;
    uint64_t offset; /* in the whole file */
    uint64_t size;
    uint8_t digest[DIGEST_SIZE];
} FoundUnit;

/* `unit` is valid only during the call. */
typedef Status UnitVisitor(void *context, const FoundUnit *unit);

/* Visits the units in file order. libelf may write to `image`. */
Status units_scan(void *image, size_t size, UnitVisitor *visit, void *context);
