/* Compares, with diff(1), the IRs that two entries have kept or the versions of a wrong hit. */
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

/*
 * Compares the cached and the fresh version that `run --verify` has kept in the entry with that
 * key. It leaves the name empty, and `both_kept` false if the entry has lost them or has gone.
 */
Status versions_diff_make(oncecache_client *client, ProtobufCBinaryData digest, size_t lines_max,
                          IrDiff *diff);
