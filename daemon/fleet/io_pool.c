#include "daemon/fleet/io_pool.h"

#include <pthread.h>
#include <utlist.h>

#include "daemon/runtime/allocate.h"

/* An engine has a connection from every host, so each keeps few. */
#define IDLE_ENGINES_MAX 2

struct Crew {
    EngineSite *site;
    TripObserver *observe;
    void *context;
    uv_async_t wake_loop;
    pthread_t threads[CREW_SIZE];
    size_t thread_count, unfinished;

    pthread_mutex_t lock;
    pthread_cond_t wake_thread;
    Trip *queued, *running, *finished;
    Engine *idle;
    size_t idle_count;
    bool stopping;
};

Status crew_borrow(Crew *crew, Engine **engine) {
    pthread_mutex_lock(&crew->lock);
    *engine = crew->idle;
    if (*engine) {
        crew->idle = (*engine)->next;
        crew->idle_count--;
    }
    pthread_mutex_unlock(&crew->lock);
    return *engine ? ONCECACHE_OK : crew->site->kind->open(crew->site, engine);
}

void crew_return(Crew *crew, Engine *engine) {
    pthread_mutex_lock(&crew->lock);
    if (crew->idle_count < IDLE_ENGINES_MAX) {
        engine->next = crew->idle;
        crew->idle = take(engine);
        crew->idle_count++;
    }
    pthread_mutex_unlock(&crew->lock);
    if (engine)
        crew->site->kind->close(engine);
}

static void trip_run(Crew *crew, Trip *trip) {
    Engine *engine;

    if (failure_keep(&trip->result, crew_borrow(crew, &engine)) < 0)
        return;
    failure_keep(&trip->result, trip->work(trip, engine));
    crew_return(crew, engine);
}

static void *crew_main(void *context) {
    Crew *crew = context;

    pthread_mutex_lock(&crew->lock);
    while (!crew->stopping) {
        Trip *trip = crew->queued;
        if (!trip) {
            pthread_cond_wait(&crew->wake_thread, &crew->lock);
            continue;
        }
        DL_DELETE(crew->queued, trip);
        DL_APPEND(crew->running, trip);
        trip->started = true;
        pthread_mutex_unlock(&crew->lock);
        trip_run(crew, trip);
        pthread_mutex_lock(&crew->lock);
        DL_DELETE(crew->running, trip);
        DL_APPEND(crew->finished, trip);
        uv_async_send(&crew->wake_loop);
    }
    pthread_mutex_unlock(&crew->lock);
    return NULL;
}

static void on_finished(uv_async_t *handle) {
    Crew *crew = CONTAINER_OF(handle, Crew, wake_loop);
    Trip *trip, *following;

    pthread_mutex_lock(&crew->lock);
    Trip *finished = take(crew->finished);
    pthread_mutex_unlock(&crew->lock);
    DL_FOREACH_SAFE (finished, trip, following) {
        if (--crew->unfinished == 0)
            uv_unref((uv_handle_t *)handle);
        crew->observe(crew->context, trip);
        trip->done(trip, failure_raise(&trip->result));
    }
}

Crew *crew_new(uv_loop_t *loop, EngineSite *site, TripObserver *observe, void *context) {
    Crew *crew = NEW(Crew);

    *crew = (Crew){.site = site, .observe = observe, .context = context};
    pthread_mutex_init(&crew->lock, NULL);
    pthread_cond_init(&crew->wake_thread, NULL);
    uv_async_init(loop, &crew->wake_loop, on_finished);
    uv_unref((uv_handle_t *)&crew->wake_loop);
    return crew;
}

static void queue_fail(Crew *crew, Status status) {
    Trip *trip;

    pthread_mutex_lock(&crew->lock);
    DL_FOREACH (crew->queued, trip)
        failure_keep(&trip->result, status);
    DL_CONCAT(crew->finished, crew->queued);
    crew->queued = NULL;
    pthread_mutex_unlock(&crew->lock);
    uv_async_send(&crew->wake_loop);
}

void crew_recall(Crew *crew) {
    queue_fail(crew, error_set(ONCECACHE_E_UNAVAILABLE, "the fleet failed before its turn"));
}

void crew_send(Crew *crew, Trip *trip) {
    crew->unfinished++;
    uv_ref((uv_handle_t *)&crew->wake_loop);
    trip->deadline = 0;
    pthread_mutex_lock(&crew->lock);
    if (trip->urgent)
        DL_PREPEND(crew->queued, trip);
    else
        DL_APPEND(crew->queued, trip);
    pthread_cond_signal(&crew->wake_thread);
    pthread_mutex_unlock(&crew->lock);

    if (crew->thread_count >= MIN(crew->unfinished, CREW_SIZE))
        return;
    errno = pthread_create(&crew->threads[crew->thread_count], NULL, crew_main, crew);
    if (errno == 0)
        crew->thread_count++;
    else if (crew->thread_count == 0)
        queue_fail(crew, error_from_errno("cannot start a thread"));
}

bool crew_is_late(Crew *crew, uint64_t now) {
    bool late = false;
    Trip *trip;

    pthread_mutex_lock(&crew->lock);
    DL_FOREACH (crew->running, trip) {
        uint64_t deadline = trip->deadline;
        late |= deadline > 0 && deadline <= now &&
                atomic_compare_exchange_strong(&trip->deadline, &deadline, 0);
    }
    pthread_mutex_unlock(&crew->lock);
    return late;
}

static void on_closed(uv_handle_t *handle) {
    Crew *crew = CONTAINER_OF(handle, Crew, wake_loop);

    pthread_cond_destroy(&crew->wake_thread);
    pthread_mutex_destroy(&crew->lock);
    free(crew);
}

void crew_stop(Crew *crew) {
    crew_recall(crew);
    while (crew->unfinished > 0)
        uv_run(crew->wake_loop.loop, UV_RUN_ONCE);
    pthread_mutex_lock(&crew->lock);
    crew->stopping = true;
    pthread_cond_broadcast(&crew->wake_thread);
    pthread_mutex_unlock(&crew->lock);
    for (size_t i = 0; i < crew->thread_count; i++)
        pthread_join(crew->threads[i], NULL);
    for (Engine *engine; (engine = crew->idle); crew->site->kind->close(engine))
        crew->idle = engine->next;
    uv_close((uv_handle_t *)&crew->wake_loop, on_closed);
}
