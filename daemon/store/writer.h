/*
 * The one thread that writes to the store. Jobs run in the order in which they were submitted.
 *
 * 1. The thread takes as many queued jobs as fit in one batch, and runs them in one transaction.
 * 2. If that commit fails, it runs each job again alone, so that only the faulty job fails. After
 *    MAP_FULL it frees some pages and retries.
 * 3. It enforces the quotas, and hands the finished jobs and any evictions to the loop.
 *
 * While no job is queued, the thread deletes garbage and evicts, in small steps.
 */
#pragma once

#include "daemon/runtime/task.h"
#include "daemon/store/eviction.h"
#include "daemon/store/format/codec.h"

/*
 * The writer thread's open transaction. When it is full, it is committed and a new one begins. So a
 * job of any size holds at most one batch of dirty pages in memory.
 */
typedef struct Batch {
    Evictor evictor;
    Codec *codec;
    Transaction transaction;
    uint64_t newest_serial; /* of the entry that was written last */
    uint64_t spent;         /* bytes that this transaction has written, roughly */
    uint64_t allowance;     /* bytes that may be added to the store before evicting again */
} Batch;

Status batch_begin(Batch *batch);
Status batch_commit(Batch *batch);

/* Call this before a change to one entry that does not make the store larger. It may commit. */
Status batch_spend(Batch *batch);

/* Call this before adding to the store. It may commit, and evict up to the kind `victims`. */
Status batch_grow(Batch *batch, VictimKind victims, uint64_t size);

/* A stream that calls batch_grow() for each chunk. */
StreamWriter batch_stream(Batch *batch, StreamId id);

typedef struct Writer Writer;
typedef struct WriteJob WriteJob;

struct WriteJob {
    /* Runs on the writer thread. Runs again, alone, if a commit that it shared fails. */
    Status (*write)(WriteJob *job, Batch *batch);
    /* Runs on the loop after the commit, or with error_message() set. May free the job. */
    void (*done)(WriteJob *job, Status status);
    uint64_t size;      /* roughly how many bytes it will write */
    size_t changes;     /* how many entries it will change, if that is more than one */
    bool outside_batch; /* it runs alone, with no transaction open */
    Task task;
};

/* Runs on the loop, after `done` of the jobs that caused or preceded the eviction. */
typedef void EvictionHandler(void *context, const Eviction *eviction);

Status writer_start(uv_loop_t *loop, Database *database, const Settings *settings,
                    EvictionHandler *on_eviction, void *context, Writer **writer);

/* These two take effect after the jobs that are already queued. */
void writer_configure(Writer *writer, const Settings *settings);
/* Starts a search for entries past store.max_age, and retries a compaction that failed. */
void writer_sweep(Writer *writer);

/* Sets `*passed` once the jobs that are queued now are done. */
void writer_barrier(Writer *writer, bool *passed);

/* Keeps the loop alive until the job is done. */
void writer_submit(Writer *writer, WriteJob *job);

/* Takes back a job that has not started; its `done` is then not called. */
bool writer_cancel(Writer *writer, WriteJob *job);

/* Runs the loop until all jobs are done. The loop must run once more, to free the pool. */
void writer_stop(Writer *writer);
