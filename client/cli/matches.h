/* The entries that an operand such as KEY|NAME stands for. */
#pragma once

#include "base/vector.h"
#include "client/cli/query.h"

typedef struct Match {
    uint8_t digest[DIGEST_SIZE];
    uint64_t published_ms;
    bool has_attachments; /* on this host or in the fleet */
} Match;

/*
 * Fills `matches` with at least one Match, the newest first, and returns OK. Or returns MISS, after
 * telling the user.
 */
Status matches_find(oncecache_client *client, const char *text, Vector *matches);

/* The match's entry, which lies in `page`. OK, or MISS after telling the user. */
Status match_read(oncecache_client *client, const Match *match, Frame *page,
                  const Pb__Listed **listed);
