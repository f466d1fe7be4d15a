/*
 * Checks the bookkeeping against the records, for `oncecache verify`. Damage to a key or a ledger
 * line never reaches a worker, but it can leave space that nothing would evict. For the writer.
 */
#pragma once

#include "daemon/store/batch.h"

/* Counts the faults, and with `repair` mends them. Needs no transaction open. */
Status store_fsck(Batch *batch, bool repair, uint64_t *faults);
