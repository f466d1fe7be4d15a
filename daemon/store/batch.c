#include "daemon/store/batch.h"

Status batch_begin(Batch *batch) {
    batch->spent = batch->allowance = 0;
    return transaction_write(&batch->transaction, batch->evictor.database);
}

Status batch_commit(Batch *batch) {
    return transaction_commit(&batch->transaction);
}

Status batch_spend(Batch *batch, uint64_t size) {
    if (batch->spent > 0 && batch->spent + size > eviction_batch_size(&batch->evictor)) {
        TRY(batch_commit(batch));
        TRY(batch_begin(batch));
    }
    batch->spent += size;
    return ONCECACHE_OK;
}

Status batch_grow(Batch *batch, VictimKind victims, uint64_t size) {
    if (size > batch->allowance) {
        uint64_t allowance = 0;
        Failure evictor;

        TRY(batch_commit(batch));
        failure_keep(&evictor, eviction_reserve(&batch->evictor, victims, size, &allowance));
        /* Even without room: the caller may go on without what did not fit. */
        TRY(batch_begin(batch));
        TRY(failure_raise(&evictor));
        batch->allowance = allowance;
    }
    batch->allowance -= size;
    batch->spent += size;
    return ONCECACHE_OK;
}

/* Attachments save no compile time, so no executable is evicted for them. */
static Status stream_reserve(StreamWriter *stream, size_t size) {
    return batch_grow(CONTAINER_OF(stream->transaction, Batch, transaction),
                      stream->id.kind == STREAM_ATTACHED ? VICTIM_ATTACHMENTS : VICTIM_ENTRY, size);
}

StreamWriter batch_stream(Batch *batch, StreamId id) {
    return (StreamWriter){.transaction = &batch->transaction, .id = id, .reserve = stream_reserve};
}
