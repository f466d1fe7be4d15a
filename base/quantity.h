/* Sizes, durations and fractions, read as people type them and written as people read them. */
#pragma once

#include "base/error.h"

/* Text that is returned by value, so that one call to printf() can use several. */
typedef struct Readable {
    char text[32];
} Readable;

/* "4096", "20G", "20 GiB", "1.5gb". As in coreutils, G and GiB are 2^30 and GB is 10^9. */
Status size_parse(const char *text, uint64_t *bytes);

/* "90s", "2h", "1.5 min", "1h30m". A number alone is seconds. */
Status duration_parse(const char *text, uint64_t *ms);

/* A duration that may be long. It needs a unit, and "m" is refused, as it could mean months. */
Status age_parse(const char *text, uint64_t *ms);

#define FRACTION_WHOLE UINT64_C(1000000000)

/* "0.1" or "10%", above 0 and at most 1. Gives that many parts of FRACTION_WHOLE. */
Status fraction_parse(const char *text, uint64_t *share);

Readable size_readable(uint64_t bytes);
Readable duration_readable(uint64_t ms);
