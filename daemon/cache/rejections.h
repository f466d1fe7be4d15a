/*
 * Keys whose entries keep failing to load. One bad entry is worth a recompile. After a second,
 * waiting for a third would only delay everyone's own compile, so the key passes for a while.
 */
#pragma once

#include "daemon/cache/address.h"

#define REJECTION_WINDOW_MS (UINT64_C(10) * 60 * 1000)

typedef struct Rejection Rejection;

typedef struct Rejections {
    Rejection *recent; /* oldest first */
} Rejections;

/* Records that the entry with this id was rejected. Another report of that id changes nothing. */
void rejections_record(Rejections *rejections, const Address *address,
                       const uint8_t id[ONCECACHE_ID_SIZE], uint64_t now);
/* Whether fetches of the key must pass: two of its entries were rejected within the window. */
bool rejections_block(const Rejections *rejections, const Address *address, uint64_t now);
void rejections_clear(Rejections *rejections);
