/*
 * Checks the store's tables against each other, for `oncecache verify`. Damage to a key or a usage
 * row never reaches a worker, but it can leave space that nothing would evict. In order:
 *
 * 1. Each record must be valid, and have a matching usage row and eviction index rows.
 * 2. Each usage row must have a record.
 * 3. Each namespace's totals must equal the sum of its usage rows.
 * 4. Each chunk must belong to a record, or be listed as garbage.
 *
 * A repair deletes invalid records, and rebuilds the other tables from the valid ones.
 */
#pragma once

#include "daemon/store/writer.h"

/* Counts the faults, and with `repair` fixes them. For the writer thread, between transactions. */
Status store_fsck(Batch *batch, bool repair, uint64_t *faults);
