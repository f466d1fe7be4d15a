/* Who this process is, who started it and when, so that the daemon can tell workers from helpers.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Enough for a compiler under a shell, under a build tool, under a pool, under a worker. */
#define LINEAGE_MAX 8

typedef struct Lineage {
    uint64_t ids[LINEAGE_MAX]; /* this process first, then its parent, and so on */
    size_t count;              /* 0 if /proc cannot be read */
    uint64_t age_ns;
} Lineage;

Lineage lineage_read(void);
