#include "daemon/store/hit_buffer.h"

#include <uthash.h>

#include "base/clock.h"
#include "daemon/runtime/allocate.h"

#define COUNTS_PER_JOB 256

struct HitCount {
    Address address;
    uint64_t hits, last_ms;
    UT_hash_handle hh;
    HitCount *next; /* in its job */
    bool listed;    /* among those being flushed */
};

typedef struct FlushJob {
    WriteJob job;
    Hits *hits;
    HitCount *counts;
} FlushJob;

static HitCount *count_find(HitCount *table, const Address *address) {
    HitCount *count;
    HASH_FIND(hh, table, address, sizeof *address, count);
    return count;
}

static void flushing_forget(Hits *hits, HitCount *count) {
    if (count && count->listed) {
        HASH_DELETE(hh, hits->flushing, count);
        count->listed = false;
    }
}

void hits_note(Hits *hits, const Address *address) {
    HitCount *count = count_find(hits->unflushed, address);

    if (!count) {
        count = NEW(HitCount);
        count->address = *address;
        HASH_ADD(hh, hits->unflushed, address, sizeof count->address, count);
    }
    count->hits++;
    count->last_ms = calendar_ms();
}

void hits_forget(Hits *hits, const Address *address) {
    HitCount *count = count_find(hits->unflushed, address);

    if (count)
        HASH_DELETE(hh, hits->unflushed, count);
    free(count);
    flushing_forget(hits, count_find(hits->flushing, address));
}

static void line_add(Line *line, const HitCount *count) {
    line->hits += count->hits;
    line->used_ms = count->last_ms;
}

void hits_add_unflushed(const Hits *hits, const Address *address, Line *line) {
    const HitCount *count = count_find(hits->flushing, address);

    /* The line shows whether that commit has come. Without it, a used entry would look unused. */
    if (count && (line->hits == 0 || line->used_ms < count->last_ms))
        line_add(line, count);
    if ((count = count_find(hits->unflushed, address)))
        line_add(line, count);
}

static Status flush_write(WriteJob *job, Batch *batch) {
    for (HitCount *count = CONTAINER_OF(job, FlushJob, job)->counts; count; count = count->next) {
        TRY(batch_spend(batch, ENTRY_WRITE_SIZE));
        TRY(ledger_add_hits(&batch->transaction, &count->address, count->hits, count->last_ms));
    }
    return ONCECACHE_OK;
}

static void flush_done(WriteJob *job, Status status) {
    FlushJob *flush = CONTAINER_OF(job, FlushJob, job);

    if (status < 0)
        log_debug("use counts are lost: %s", error_message());
    for (HitCount *count; (count = flush->counts); free(count)) {
        flush->counts = count->next;
        flushing_forget(flush->hits, count);
    }
    free(flush);
}

void hits_flush(Hits *hits, Writer *writer) {
    while (hits->unflushed) {
        FlushJob *flush = NEW(FlushJob);

        flush->job = (WriteJob){.write = flush_write, .done = flush_done};
        flush->hits = hits;
        for (size_t i = 0; i < COUNTS_PER_JOB && hits->unflushed; i++) {
            HitCount *count = hits->unflushed;
            HASH_DELETE(hh, hits->unflushed, count);
            flushing_forget(hits, count_find(hits->flushing, &count->address));
            HASH_ADD(hh, hits->flushing, address, sizeof count->address, count);
            count->listed = true;
            count->next = flush->counts;
            flush->counts = count;
            flush->job.size += ENTRY_WRITE_SIZE;
        }
        writer_submit(writer, &flush->job);
    }
}
