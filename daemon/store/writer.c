#include "daemon/store/writer.h"

#include <assert.h>
#include <pthread.h>
#include <utlist.h>

#include "daemon/runtime/allocate.h"

#define MAP_FULL_RETRIES 4

struct Writer {
    Batch batch; /* the thread's */
    pthread_t thread;
    uv_async_t wake_loop;

    /* The loop's. */
    size_t unfinished;
    EvictionHandler *on_eviction;
    void *context;

    pthread_mutex_t lock;
    pthread_cond_t wake_thread;
    WriteJob *queue, *finished;
    Eviction *evictions;
    bool stopping;
};

typedef struct ConfigureJob {
    WriteJob job;
    Settings settings;
} ConfigureJob;

/* Gives the next jobs, or NULL if there are none: at once, or else only when it is time to stop. */
static WriteJob *group_take(Writer *writer, bool wait, bool *stopping) {
    uint64_t size = 0, size_max = eviction_batch_size(&writer->batch.room);
    WriteJob *group = NULL;

    pthread_mutex_lock(&writer->lock);
    while (wait && !writer->queue && !writer->stopping)
        pthread_cond_wait(&writer->wake_thread, &writer->lock);
    for (WriteJob *job; (job = writer->queue);) {
        size += job->size + ENTRY_WRITE_SIZE;
        if (group && (size > size_max || job->outside_batch || group->outside_batch))
            break;
        job->started = true;
        DL_DELETE(writer->queue, job);
        DL_APPEND(group, job);
    }
    *stopping = writer->stopping;
    pthread_mutex_unlock(&writer->lock);
    return group;
}

/* Commits the jobs from `first` up to, but without, `end`. */
static Status jobs_commit(Batch *batch, WriteJob *first, const WriteJob *end) {
    Status status = batch_begin(batch);

    for (WriteJob *job = first; job != end && status >= 0; job = job->next)
        status = job->write(job, batch);
    if (status >= 0)
        status = batch_commit(batch);
    transaction_end(&batch->transaction);
    return status;
}

static Status job_run_alone(Batch *batch, WriteJob *job) {
    if (job->outside_batch)
        return job->write(job, batch);

    Status status = jobs_commit(batch, job, job->next);
    for (int retry = 0; status == STATUS_MAP_FULL && retry < MAP_FULL_RETRIES; retry++) {
        eviction_on_map_full(&batch->room);
        status = jobs_commit(batch, job, job->next);
    }
    return status;
}

/* Hands the loop the jobs that are done, and the evictions so far. */
static void writer_report(Writer *writer, WriteJob *done) {
    Eviction *evictions = take(writer->batch.room.evictions);

    if (!done && !evictions)
        return;
    pthread_mutex_lock(&writer->lock);
    DL_CONCAT(writer->finished, done);
    LL_CONCAT(evictions, writer->evictions);
    writer->evictions = evictions;
    pthread_mutex_unlock(&writer->lock);
    uv_async_send(&writer->wake_loop);
}

static void group_run(Writer *writer, WriteJob *group) {
    Batch *batch = &writer->batch;
    uint64_t spared_before = batch->room.spared;
    WriteJob *job;

    batch->room.spared = UINT64_MAX;
    /* One entry that does not fit must not take a removal down with it. */
    if (!group->next || jobs_commit(batch, group, NULL) < 0)
        DL_FOREACH (group, job)
            failure_keep(&job->result, job_run_alone(batch, job));
    if (batch->room.spared == UINT64_MAX)
        batch->room.spared = spared_before;
    if (eviction_keep_quotas(&batch->room) < 0)
        log_warning("cannot keep the quotas: %s", error_message());
    writer_report(writer, group);
}

/* True if there may be more to do. */
static bool writer_tend(Writer *writer) {
    Status status = eviction_step(&writer->batch.room);

    if (status < 0)
        log_warning("cannot tend the store: %s", error_message());
    writer_report(writer, NULL);
    return status == ONCECACHE_OK;
}

static void *writer_main(void *context) {
    Writer *writer = context;
    bool tending = true, stopping = false;

    for (;;) {
        WriteJob *group = group_take(writer, !tending, &stopping);
        if (group)
            group_run(writer, group);
        else if (stopping)
            return NULL;
        tending = group || writer_tend(writer);
    }
}

static void job_leave(Writer *writer) {
    if (--writer->unfinished == 0)
        uv_unref((uv_handle_t *)&writer->wake_loop);
}

static void on_finished(uv_async_t *handle) {
    Writer *writer = CONTAINER_OF(handle, Writer, wake_loop);
    WriteJob *job, *following;

    pthread_mutex_lock(&writer->lock);
    WriteJob *finished = take(writer->finished);
    Eviction *evictions = take(writer->evictions);
    pthread_mutex_unlock(&writer->lock);

    DL_FOREACH_SAFE (finished, job, following) {
        job_leave(writer);
        job->done(job, failure_raise(&job->result));
    }
    for (Eviction *eviction; (eviction = evictions); free(eviction)) {
        evictions = eviction->next;
        writer->on_eviction(writer->context, eviction);
    }
}

static void on_closed(uv_handle_t *handle) {
    Writer *writer = CONTAINER_OF(handle, Writer, wake_loop);

    codec_free(writer->batch.codec);
    pthread_cond_destroy(&writer->wake_thread);
    pthread_mutex_destroy(&writer->lock);
    free(writer);
}

Status writer_start(uv_loop_t *loop, Database *database, const Settings *settings,
                    EvictionHandler *on_eviction, void *context, Writer **out) {
    Writer *writer = NEW(Writer);

    writer->batch.codec = codec_new();
    writer->batch.room.database = database;
    writer->batch.room.spared = UINT64_MAX;
    eviction_configure(&writer->batch.room, settings);
    writer->on_eviction = on_eviction;
    writer->context = context;
    pthread_mutex_init(&writer->lock, NULL);
    pthread_cond_init(&writer->wake_thread, NULL);
    uv_async_init(loop, &writer->wake_loop, on_finished);
    uv_unref((uv_handle_t *)&writer->wake_loop);
    errno = pthread_create(&writer->thread, NULL, writer_main, writer);
    if (errno != 0) {
        Status status = error_from_errno("cannot start the writer thread");
        uv_close((uv_handle_t *)&writer->wake_loop, on_closed);
        return status;
    }
    pthread_setname_np(writer->thread, "writer");
    *out = writer;
    return ONCECACHE_OK;
}

void writer_submit(Writer *writer, WriteJob *job) {
    writer->unfinished++;
    uv_ref((uv_handle_t *)&writer->wake_loop);

    pthread_mutex_lock(&writer->lock);
    DL_APPEND(writer->queue, job);
    pthread_cond_signal(&writer->wake_thread);
    pthread_mutex_unlock(&writer->lock);
}

static void job_free(WriteJob *job, Status status) {
    (void)status;
    free(job);
}

static Status configure_write(WriteJob *job, Batch *batch) {
    eviction_configure(&batch->room, &CONTAINER_OF(job, ConfigureJob, job)->settings);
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
    batch->room.sweeping = batch->room.settings.store_max_age_ms > 0;
    batch->room.may_shrink = true;
    return ONCECACHE_OK;
}

void writer_sweep(Writer *writer) {
    WriteJob *job = NEW(WriteJob);

    *job = (WriteJob){.write = sweep_write, .done = job_free, .outside_batch = true};
    writer_submit(writer, job);
}

bool writer_cancel(Writer *writer, WriteJob *job) {
    pthread_mutex_lock(&writer->lock);
    bool cancelled = !job->started;
    if (cancelled)
        DL_DELETE(writer->queue, job);
    pthread_mutex_unlock(&writer->lock);

    if (cancelled)
        job_leave(writer);
    return cancelled;
}

void writer_stop(Writer *writer) {
    assert(writer->unfinished == 0);
    pthread_mutex_lock(&writer->lock);
    writer->stopping = true;
    pthread_cond_signal(&writer->wake_thread);
    pthread_mutex_unlock(&writer->lock);

    pthread_join(writer->thread, NULL);
    on_finished(&writer->wake_loop);
    uv_close((uv_handle_t *)&writer->wake_loop, on_closed);
}
