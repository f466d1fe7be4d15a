#include "daemon/store/writer.h"

#include <assert.h>
#include <utlist.h>

#include "daemon/runtime/allocate.h"

#define MAP_FULL_RETRIES 4

struct Writer {
    TaskPool *pool;
    EvictionHandler *on_eviction;
    void *context;

    /* Only the writer thread uses these. */
    Batch batch;
    uint64_t group_size; /* of the jobs that have joined the next commit so far */
};

/* Carries committed evictions to the loop. */
typedef struct EvictionReport {
    Task task;
    Writer *writer;
    Eviction *evictions;
} EvictionReport;

typedef struct ConfigureJob {
    WriteJob job;
    Settings settings;
} ConfigureJob;

typedef struct BarrierJob {
    WriteJob job;
    bool *passed;
} BarrierJob;

static WriteJob *job_of(const Task *task) {
    return CONTAINER_OF(task, WriteJob, task);
}

/* ---- The batch ---- */

Status batch_begin(Batch *batch) {
    assert(!batch->transaction.database);
    batch->spent = batch->allowance = 0;
    return transaction_write(&batch->transaction, batch->evictor.database);
}

Status batch_commit(Batch *batch) {
    return transaction_commit(&batch->transaction);
}

Status batch_spend(Batch *batch) {
    uint64_t size = eviction_change_size(&batch->evictor);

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
        Failure reserved;

        TRY(batch_commit(batch));
        failure_keep(&reserved, eviction_reserve(&batch->evictor, victims, size, &allowance));
        /* Even without room: the caller may go on without what did not fit. */
        TRY(batch_begin(batch));
        TRY(failure_raise(&reserved));
        batch->allowance = allowance;
    }
    assert(size <= batch->allowance);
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

/* ---- Running jobs, on the writer thread ---- */

static bool job_joins(void *context, const Task *group, const Task *task) {
    Writer *writer = context;
    uint64_t changed = MAX(job_of(task)->changes, 1) * eviction_change_size(&writer->batch.evictor);

    writer->group_size = (group ? writer->group_size : 0) + job_of(task)->size + changed;
    return !group || (writer->group_size <= eviction_batch_size(&writer->batch.evictor) &&
                      !job_of(task)->outside_batch && !job_of(group)->outside_batch);
}

/* Commits the jobs from `first` up to, but not including, `end`. */
static Status jobs_commit(Batch *batch, const Task *first, const Task *end) {
    Status status = batch_begin(batch);

    for (const Task *task = first; task != end && status >= 0; task = task->next)
        status = job_of(task)->write(job_of(task), batch);
    if (status >= 0)
        status = batch_commit(batch);
    transaction_end(&batch->transaction);
    return status;
}

static Status job_run_alone(Batch *batch, const Task *task) {
    if (job_of(task)->outside_batch)
        return job_of(task)->write(job_of(task), batch);

    Status status = jobs_commit(batch, task, task->next);
    for (int retry = 0; status == STATUS_MAP_FULL && retry < MAP_FULL_RETRIES; retry++) {
        eviction_on_map_full(&batch->evictor);
        status = jobs_commit(batch, task, task->next);
    }
    return status;
}

static void group_run(Batch *batch, Task *group) {
    Task *task;

    batch->evictor.protected_from = UINT64_MAX;
    /* If the shared commit fails, each job runs alone, so that only the faulty one fails. */
    if (!group->next || jobs_commit(batch, group, NULL) < 0)
        DL_FOREACH (group, task)
            failure_keep(&task->result, job_run_alone(batch, task));
    /* A batch can hold more than a namespace's whole quota, so only its last entry must stay. */
    batch->evictor.protected_from = batch->newest_serial;
    if (eviction_keep_quotas(&batch->evictor) < 0)
        log_warning("cannot evict entries to meet the quotas: %s", error_message());
}

static void report_done(Task *task, Status status);

static bool writer_run(void *context, Task **group) {
    Writer *writer = context;
    Status status = ONCECACHE_OK;

    if (*group)
        group_run(&writer->batch, *group);
    else if ((status = eviction_step(&writer->batch.evictor)) < 0)
        log_warning("background eviction failed: %s", error_message());

    /* The loop gets these with the jobs, so a client that has its reply also sees the evictions. */
    if (writer->batch.evictor.evictions) {
        EvictionReport *report = NEW(EvictionReport);
        report->task.done = report_done;
        report->writer = writer;
        report->evictions = take(writer->batch.evictor.evictions);
        DL_APPEND(*group, &report->task);
    }
    return status == ONCECACHE_OK;
}

/* ---- On the loop ---- */

static void report_done(Task *task, Status status) {
    AUTO(free) EvictionReport *report = CONTAINER_OF(task, EvictionReport, task);

    (void)status;
    for (Eviction *eviction; (eviction = report->evictions); free(eviction)) {
        report->evictions = eviction->next;
        report->writer->on_eviction(report->writer->context, eviction);
    }
}

Status writer_start(uv_loop_t *loop, Database *database, const Settings *settings,
                    EvictionHandler *on_eviction, void *context, Writer **out) {
    Writer *writer = NEW(Writer);

    writer->batch.codec = codec_new();
    writer->batch.evictor.database = database;
    writer->batch.evictor.protected_from = writer->batch.newest_serial = UINT64_MAX;
    eviction_configure(&writer->batch.evictor, settings);
    writer->on_eviction = on_eviction;
    writer->context = context;
    writer->pool =
        task_pool_new(loop, (TaskPoolOptions){"writer", 1, writer, job_joins, writer_run});

    Status status = task_pool_add_thread(writer->pool);
    if (status < 0)
        writer_stop(writer);
    else
        *out = writer;
    return status;
}

static void job_done(Task *task, Status status) {
    job_of(task)->done(job_of(task), status);
}

void writer_submit(Writer *writer, WriteJob *job) {
    job->task.done = job_done;
    task_pool_submit(writer->pool, &job->task, false);
}

static void job_free(WriteJob *job, Status status) {
    (void)status;
    free(job);
}

static Status configure_write(WriteJob *job, Batch *batch) {
    eviction_configure(&batch->evictor, &CONTAINER_OF(job, ConfigureJob, job)->settings);
    return ONCECACHE_OK;
}

void writer_configure(Writer *writer, const Settings *settings) {
    ConfigureJob *configure = NEW(ConfigureJob);

    configure->job = (WriteJob){.write = configure_write, .done = job_free, .outside_batch = true};
    configure->settings = *settings;
    writer_submit(writer, &configure->job);
}

static Status sweep_write(WriteJob *job, Batch *batch) {
    (void)job;
    batch->evictor.sweeping = batch->evictor.settings.store_max_age_ms > 0;
    batch->evictor.may_shrink = true;
    return ONCECACHE_OK;
}

void writer_sweep(Writer *writer) {
    WriteJob *job = NEW(WriteJob);

    *job = (WriteJob){.write = sweep_write, .done = job_free, .outside_batch = true};
    writer_submit(writer, job);
}

static Status barrier_write(WriteJob *job, Batch *batch) {
    (void)job, (void)batch;
    return ONCECACHE_OK;
}

static void barrier_done(WriteJob *job, Status status) {
    *CONTAINER_OF(job, BarrierJob, job)->passed = true;
    job_free(job, status);
}

void writer_barrier(Writer *writer, bool *passed) {
    BarrierJob *barrier = NEW(BarrierJob);

    barrier->job = (WriteJob){.write = barrier_write, .done = barrier_done, .outside_batch = true};
    barrier->passed = passed;
    writer_submit(writer, &barrier->job);
}

bool writer_cancel(Writer *writer, WriteJob *job) {
    return task_pool_cancel(writer->pool, &job->task);
}

void writer_stop(Writer *writer) {
    task_pool_stop(writer->pool);
    codec_free(writer->batch.codec);
    free(writer);
}
