/* Compares the IRs that two entries have kept, with diff(1). */
#pragma once

#include "client/lib/client.h"

typedef struct IrDiff {
    bool both_kept;
    char name[PART_NAME_MAX + 1]; /* of the first that differs; empty if none does */
    char *text;                   /* unified, and for free(); NULL if it could not be made */
    size_t lines_left_out;
} IrDiff;

Status ir_diff_make(oncecache_client *client, const Pb__Entry *before, const Pb__Entry *after,
                    size_t lines_max, IrDiff *diff);
