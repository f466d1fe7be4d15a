/*
 * The one thread that writes to the store. Jobs run in the order they came, small ones sharing a
 * commit, and end on the loop. While there are none, it evicts and deletes garbage.
 */
#pragma once

#include "daemon/runtime/task.h"
#include "daemon/store/batch.h"

typedef struct Writer Writer;
typedef struct WriteJob WriteJob;

struct WriteJob {
    /* On the writer thread; run again, alone, if a commit that it shared fails. */
    Status (*write)(WriteJob *job, Batch *batch);
    /* On the loop, after the commit or with the error's message in place. May free the job. */
    void (*done)(WriteJob *job, Status status);
    uint64_t size;      /* roughly what it will write */
    bool outside_batch; /* it runs alone, with no transaction open */
    Task task;
};

/* On the loop, after the jobs that ended before it. */
typedef void EvictionHandler(void *context, const Eviction *eviction);

Status writer_start(uv_loop_t *loop, Database *database, const Settings *settings,
                    EvictionHandler *on_eviction, void *context, Writer **writer);

/* Each takes effect after the jobs that are queued. */
void writer_configure(Writer *writer, const Settings *settings);
/* Has it look for entries past store.max_age, and try again any upkeep that failed. */
void writer_sweep(Writer *writer);

/* Keeps the loop alive until the job is done. */
void writer_submit(Writer *writer, WriteJob *job);

/* Takes back a job that has not started; its `done` is then not called. */
bool writer_cancel(Writer *writer, WriteJob *job);

/* Runs the loop until all jobs are done. The loop must run once more, to free the pool. */
void writer_stop(Writer *writer);
