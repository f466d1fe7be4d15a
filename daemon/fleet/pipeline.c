#include "daemon/fleet/pipeline.h"

#include <pthread.h>
#include <stdlib.h>

#define BUFFERS 4

struct Conveyor {
    FileSink *sink;
    void *context;
    bool threaded;
    pthread_t thread;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    size_t sent, done, sizes[BUFFERS];
    bool finishing;
    Failure failure;
    uint8_t buffers[][CONVEYOR_BUFFER_SIZE];
};

static void *conveyor_main(void *context) {
    Conveyor *conveyor = context;

    pthread_mutex_lock(&conveyor->lock);
    while (conveyor->failure.status >= 0 &&
           (conveyor->done < conveyor->sent || !conveyor->finishing)) {
        size_t number = conveyor->done % BUFFERS;
        if (conveyor->done == conveyor->sent) {
            pthread_cond_wait(&conveyor->changed, &conveyor->lock);
            continue;
        }
        pthread_mutex_unlock(&conveyor->lock);
        Status status =
            conveyor->sink(conveyor->context, conveyor->buffers[number], conveyor->sizes[number]);
        pthread_mutex_lock(&conveyor->lock);
        failure_keep(&conveyor->failure, status);
        conveyor->done++;
        pthread_cond_signal(&conveyor->changed);
    }
    pthread_mutex_unlock(&conveyor->lock);
    return NULL;
}

Status conveyor_new(bool threaded, FileSink *sink, void *context, Conveyor **out) {
    Conveyor *conveyor = *out =
        malloc(sizeof *conveyor + (threaded ? BUFFERS : 1) * CONVEYOR_BUFFER_SIZE);

    if (!conveyor)
        return error_no_memory();
    *conveyor = (Conveyor){.sink = sink,
                           .context = context,
                           .lock = PTHREAD_MUTEX_INITIALIZER,
                           .changed = PTHREAD_COND_INITIALIZER};
    conveyor->threaded =
        threaded && pthread_create(&conveyor->thread, NULL, conveyor_main, conveyor) == 0;
    return ONCECACHE_OK;
}

void *conveyor_buffer(Conveyor *conveyor) {
    return conveyor->buffers[conveyor->sent % BUFFERS];
}

Status conveyor_send(Conveyor *conveyor, size_t size) {
    if (!conveyor->threaded)
        return conveyor->sink(conveyor->context, conveyor_buffer(conveyor), size);
    pthread_mutex_lock(&conveyor->lock);
    conveyor->sizes[conveyor->sent++ % BUFFERS] = size;
    pthread_cond_signal(&conveyor->changed);
    while (conveyor->sent - conveyor->done == BUFFERS && conveyor->failure.status >= 0)
        pthread_cond_wait(&conveyor->changed, &conveyor->lock);

    Status status = failure_raise(&conveyor->failure);
    pthread_mutex_unlock(&conveyor->lock);
    return status;
}

Status conveyor_finish(Conveyor *conveyor) {
    if (conveyor->threaded) {
        pthread_mutex_lock(&conveyor->lock);
        conveyor->finishing = true;
        pthread_cond_signal(&conveyor->changed);
        pthread_mutex_unlock(&conveyor->lock);
        pthread_join(conveyor->thread, NULL);
        conveyor->threaded = false;
    }
    return failure_raise(&conveyor->failure);
}

void conveyor_free(Conveyor *conveyor) {
    Failure error;

    failure_keep(&error, ONCECACHE_E_SYSTEM);
    if (conveyor)
        (void)conveyor_finish(conveyor);
    failure_raise(&error);
    free(conveyor);
}
