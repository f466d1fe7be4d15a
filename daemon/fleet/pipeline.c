#include "daemon/fleet/pipeline.h"

#include <pthread.h>
#include <stdlib.h>

#define BUFFERS 4

struct Pipeline {
    FileSink *sink;
    void *context;
    bool threaded;
    pthread_t thread;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    size_t sent, done, sizes[BUFFERS];
    bool finishing;
    Failure failure;
    uint8_t buffers[][PIPELINE_BUFFER_SIZE];
};

static void *pipeline_main(void *context) {
    Pipeline *pipeline = context;

    pthread_mutex_lock(&pipeline->lock);
    while (pipeline->failure.status >= 0 &&
           (pipeline->done < pipeline->sent || !pipeline->finishing)) {
        size_t number = pipeline->done % BUFFERS;
        if (pipeline->done == pipeline->sent) {
            pthread_cond_wait(&pipeline->changed, &pipeline->lock);
            continue;
        }
        pthread_mutex_unlock(&pipeline->lock);
        Status status =
            pipeline->sink(pipeline->context, pipeline->buffers[number], pipeline->sizes[number]);
        pthread_mutex_lock(&pipeline->lock);
        failure_keep(&pipeline->failure, status);
        pipeline->done++;
        pthread_cond_signal(&pipeline->changed);
    }
    pthread_mutex_unlock(&pipeline->lock);
    return NULL;
}

Status pipeline_new(bool threaded, FileSink *sink, void *context, Pipeline **out) {
    Pipeline *pipeline = *out =
        malloc(sizeof *pipeline + (threaded ? BUFFERS : 1) * PIPELINE_BUFFER_SIZE);

    if (!pipeline)
        return error_no_memory();
    *pipeline = (Pipeline){.sink = sink,
                           .context = context,
                           .lock = PTHREAD_MUTEX_INITIALIZER,
                           .changed = PTHREAD_COND_INITIALIZER};
    pipeline->threaded =
        threaded && pthread_create(&pipeline->thread, NULL, pipeline_main, pipeline) == 0;
    return ONCECACHE_OK;
}

void *pipeline_buffer(Pipeline *pipeline) {
    return pipeline->buffers[pipeline->sent % BUFFERS];
}

Status pipeline_send(Pipeline *pipeline, size_t size) {
    if (!pipeline->threaded)
        return pipeline->sink(pipeline->context, pipeline_buffer(pipeline), size);
    pthread_mutex_lock(&pipeline->lock);
    pipeline->sizes[pipeline->sent++ % BUFFERS] = size;
    pthread_cond_signal(&pipeline->changed);
    while (pipeline->sent - pipeline->done == BUFFERS && pipeline->failure.status >= 0)
        pthread_cond_wait(&pipeline->changed, &pipeline->lock);

    Status status = failure_raise(&pipeline->failure);
    pthread_mutex_unlock(&pipeline->lock);
    return status;
}

Status pipeline_finish(Pipeline *pipeline) {
    if (pipeline->threaded) {
        pthread_mutex_lock(&pipeline->lock);
        pipeline->finishing = true;
        pthread_cond_signal(&pipeline->changed);
        pthread_mutex_unlock(&pipeline->lock);
        pthread_join(pipeline->thread, NULL);
        pipeline->threaded = false;
    }
    return failure_raise(&pipeline->failure);
}

void pipeline_free(Pipeline *pipeline) {
    Failure error;

    failure_keep(&error, ONCECACHE_E_SYSTEM);
    if (pipeline)
        (void)pipeline_finish(pipeline);
    failure_raise(&error);
    free(pipeline);
}
