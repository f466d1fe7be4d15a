/*
 * The threads that talk to the engine. They are not libuv's, so that a fleet that hangs takes none
 * from hashing and decompressing; and the loop never has to wait for one.
 */
#pragma once

#include <uv.h>

#include "daemon/fleet/engines/engine.h"

#define CREW_SIZE 24

typedef struct Trip Trip;

/* One piece of work with the engine. */
struct Trip {
    /* On a thread. An error is the engine's, and opens the breaker. */
    Status (*work)(Trip *trip, Engine *engine);
    /* On the loop, with any error's message in place. May free the trip. */
    void (*done)(Trip *trip, Status status);
    bool urgent; /* it keeps or ends a lease, and goes first */
    /* When the loop stops waiting for it; 0 for never. Its work sets it, and moves it on. */
    _Atomic uint64_t deadline;

    atomic_bool started;
    Failure result;
    Trip *prev, *next;
};

typedef struct Crew Crew;

/* Called for each trip, before its own `done`. */
typedef void TripObserver(void *context, const Trip *trip);

Crew *crew_new(uv_loop_t *loop, EngineSite *site, TripObserver *observe, void *context);
void crew_send(Crew *crew, Trip *trip);

/* Whether a trip that runs is past its deadline. Each counts once. */
bool crew_is_late(Crew *crew, uint64_t now);

/* Fails the trips that have not started. */
void crew_recall(Crew *crew);

/* For a trip that needs a second connection. */
Status crew_borrow(Crew *crew, Engine **engine);
void crew_return(Crew *crew, Engine *engine);

/* Runs the loop until all trips are done. The loop must run once more, to free it. */
void crew_stop(Crew *crew);
