/*
 * The writer thread's open transaction, which commits and begins anew as it fills. So no job, of
 * whatever size, holds more than one batch in memory or writes where there is no room.
 */
#pragma once

#include "daemon/store/eviction.h"
#include "daemon/store/format/codec.h"

typedef struct Batch {
    Evictor evictor;
    Codec *codec;
    Transaction transaction;
    uint64_t spent;     /* by this transaction */
    uint64_t allowance; /* what may still be added to the store */
} Batch;

Status batch_begin(Batch *batch);
Status batch_commit(Batch *batch);

/* Before changing rows, where that makes the store no larger. */
Status batch_spend(Batch *batch, uint64_t size);

/* Before adding to the store. May evict, though nothing above `victims`. */
Status batch_grow(Batch *batch, VictimKind victims, uint64_t size);

/* A stream that grows the batch as it is written. */
StreamWriter batch_stream(Batch *batch, StreamId id);
