#include "daemon/service/prefetch.h"

#include "daemon/fleet/routine_sync.h"
#include "daemon/runtime/allocate.h"
#include "daemon/service/batch_loader.h"
#include "daemon/service/handlers/handlers.h"
#include "proto/message.h"

/* A job may run for weeks and be killed, so it is remembered once it has used no new key for this.
 */
#define QUIET_MS 5000
/* Small entries come side by side to save round trips. Large ones would only delay the first. */
#define HAULS_MAX 8
#define HAULED_SIZE_MAX (4 * MIB)
/* What comes from the fleet is stored, so a wrong guess evicts as much. */
#define STORE_SHARE 8

typedef struct Foresight {
    Convoy convoy;
    const Session *owner; /* NULL once the job has ended */
    uint8_t name[DIGEST_SIZE];
    bool afresh, may_remember;

    Sequence expected; /* what this host remembers, and then what the fleet adds */
    bool absent[ROUTINE_KEYS_MAX];
    size_t started;
    uint64_t room;   /* for more that is expected */
    uint64_t hauled; /* bytes on their way */

    Sequence used;
    uv_timer_t quiet;
    Pb__Routine *shared; /* what the fleet has, as far as is known */
    RoutineTrip trip;
    bool travelling, owes;
} Foresight;

static void on_closed(uv_handle_t *handle) {
    Foresight *foresight = CONTAINER_OF(handle, Foresight, quiet);

    message_free(foresight->shared);
    free(foresight);
}

static void foresight_on_idle(Convoy *convoy) {
    Foresight *foresight = CONTAINER_OF(convoy, Foresight, convoy);

    if (!foresight->owner && !foresight->travelling)
        uv_close((uv_handle_t *)&foresight->quiet, on_closed);
}

/* ---- Remembering ---- */

static void trip_start(Foresight *foresight, Pb__Routine *routine, void (*done)(Trip *, Status)) {
    foresight->trip = (RoutineTrip){
        .trip.done = done, .space = foresight->convoy.account->space, .routine = routine};
    memcpy(foresight->trip.name, foresight->name, DIGEST_SIZE);
    foresight->travelling = true;
    routine_trip_send(foresight->convoy.service->errands.fleet, &foresight->trip);
}

static void foresight_remember(Foresight *foresight);

static void trip_end(Foresight *foresight) {
    foresight->travelling = false;
    message_free(foresight->shared);
    foresight->shared = take(foresight->trip.routine);
    if (foresight->owes)
        foresight_remember(foresight);
    convoy_advance(&foresight->convoy);
}

static void on_read(Trip *trip, Status status) {
    Foresight *foresight = CONTAINER_OF(trip, Foresight, trip.trip);

    (void)status;
    if (!foresight->afresh)
        sequence_add_routine(&foresight->expected, foresight->trip.routine, &foresight->room);
    trip_end(foresight);
}

static void on_written(Trip *trip, Status status) {
    Foresight *foresight = CONTAINER_OF(trip, Foresight, trip.trip);

    (void)status;
    foresight->convoy.service->errands.routines--;
    trip_end(foresight);
}

static void foresight_remember(Foresight *foresight) {
    Account *account = foresight->convoy.account;
    Errands *errands = &foresight->convoy.service->errands;
    Pb__Routine routine = PB__ROUTINE__INIT, *copy;

    if (!foresight->may_remember)
        return;
    routine.name = bytes_view(foresight->name, DIGEST_SIZE);
    routine.digests = bytes_view(foresight->used.digests, foresight->used.count * DIGEST_SIZE);
    routine.sizes = foresight->used.sizes;
    routine.n_sizes = foresight->used.count;
    if (routine_is_outdated(routines_find(&account->routines, routine.name), &foresight->used,
                            !foresight->owner)) {
        routines_keep(&account->routines, &routine);
        account->changed = true;
    }
    foresight->owes = foresight->travelling;
    if (!foresight->travelling && errands->fleet && fleet_is_up(errands->fleet) &&
        !errands->fleet->settings.read_only &&
        routine_is_outdated(foresight->shared, &foresight->used, !foresight->owner) &&
        message_clone(&routine, &copy) >= 0) {
        errands->routines++;
        trip_start(foresight, copy, on_written);
    }
}

static void on_quiet(uv_timer_t *timer) {
    foresight_remember(CONTAINER_OF(timer, Foresight, quiet));
}

void foresight_note(const Session *session, const Address *address, const char *name, Parts parts) {
    for (const Job *job = session->job; job && !name_is_local(name); job = job->outer)
        if (job->foresight &&
            sequence_add(&job->foresight->used, address->digest, parts_size(parts)))
            uv_timer_start(&job->foresight->quiet, on_quiet, QUIET_MS, 0);
}

void foresight_end(const Session *session) {
    if (!session->job || !session->job->foresight || session->job->foresight->owner != session)
        return;

    Foresight *foresight = take(session->job->foresight);
    foresight->owner = NULL;
    uv_timer_stop(&foresight->quiet);
    foresight_remember(foresight);
    convoy_advance(&foresight->convoy);
}

/* ---- Bringing in ---- */

static bool prefetch_next(Convoy *convoy, Haul *haul) {
    Foresight *foresight = CONTAINER_OF(convoy, Foresight, convoy);

    if (!foresight->owner || foresight->started == foresight->expected.count)
        return false;
    uint64_t size = foresight->expected.sizes[foresight->started];
    if (convoy->running > 0 && foresight->hauled + size > HAULED_SIZE_MAX)
        return false;
    foresight->hauled += size;
    haul->number = foresight->started++;
    memcpy(haul->address.digest, foresight->expected.digests[haul->number], DIGEST_SIZE);
    return true;
}

static void prefetch_arrived(Convoy *convoy, const Haul *haul, Entry *entry) {
    Foresight *foresight = CONTAINER_OF(convoy, Foresight, convoy);

    foresight->hauled -= foresight->expected.sizes[haul->number];
    foresight->absent[haul->number] = !entry && !haul->declined;
    convoy->account->tally.counters[COUNTER_PREFETCHES] += entry != NULL;
}

static uint64_t prefetch_room(const Settings *settings) {
    uint64_t share = MIN(settings->memory_max_size / 2, settings->store_max_size / STORE_SHARE);
    return MIN(settings->memory_prefetch, share);
}

Status handle_begin(Session *session) {
    static const ConvoyRules rules = {HAULS_MAX, prefetch_next, NULL, prefetch_arrived,
                                      foresight_on_idle};
    const Pb__Begin *begin = session_request(session)->begin;
    Service *service = session->service;
    uint64_t room = prefetch_room(service->settings);
    uint8_t name[DIGEST_SIZE];

    TRY(session_require_job(session));
    if (begin->routine.len > ROUTINE_NAME_MAX)
        return error_set(ONCECACHE_E_LIMIT, "a routine's name may have at most %zu bytes",
                         (size_t)ROUTINE_NAME_MAX);
    TRY(digest_of(begin->routine.data, begin->routine.len, name));
    if (session->job->foresight || room == 0) {
        session_reply_done(session, true);
        return ONCECACHE_OK;
    }

    Foresight *foresight = session->job->foresight = NEW(Foresight);
    foresight->convoy = (Convoy){&rules, service, session->account, ""};
    foresight->owner = session;
    memcpy(foresight->name, name, DIGEST_SIZE);
    foresight->afresh = begin->afresh;
    foresight->may_remember = session_may(session, RIGHT_PUBLISH);
    foresight->room = room;
    uv_timer_init(service->loop, &foresight->quiet);
    if (!begin->afresh)
        sequence_add_routine(
            &foresight->expected,
            routines_find(&session->account->routines, bytes_view(name, DIGEST_SIZE)),
            &foresight->room);
    session_reply_done(session, false);
    if (service->errands.fleet && fleet_is_up(service->errands.fleet))
        trip_start(foresight, NULL, on_read);
    convoy_advance(&foresight->convoy);
    return ONCECACHE_OK;
}

/* ---- Looking ahead ---- */

typedef struct Glance {
    Convoy convoy;
    Session *session;
    uint64_t position;
    Entry *entry;
} Glance;

static bool glance_next(Convoy *convoy, Haul *haul) {
    Glance *glance = CONTAINER_OF(convoy, Glance, convoy);
    const Foresight *foresight = glance->session->job->foresight;

    if (glance->entry || !foresight || !glance->session->transport)
        return false;
    while (glance->position < foresight->expected.count && foresight->absent[glance->position])
        glance->position++;
    if (glance->position >= foresight->expected.count)
        return false;
    memcpy(haul->address.digest, foresight->expected.digests[glance->position++], DIGEST_SIZE);
    return true;
}

static void glance_arrived(Convoy *convoy, const Haul *haul, Entry *entry) {
    (void)haul;
    CONTAINER_OF(convoy, Glance, convoy)->entry = entry ? entry_ref(entry) : NULL;
}

static void glance_end(Convoy *convoy) {
    AUTO(free) Glance *glance = CONTAINER_OF(convoy, Glance, convoy);
    AUTO(session_unref) Session *session = glance->session;
    AUTO(entry_unref) Entry *entry = glance->entry;
    Pb__Foreseen foreseen = PB__FORESEEN__INIT;

    if (!entry) {
        session_reply_miss(session);
        return;
    }
    Pb__Hit hit = hit_of(entry);
    foreseen.digest = bytes_view(entry->address.digest, DIGEST_SIZE);
    foreseen.hit = &hit;
    foreseen.next = glance->position;
    session_reply(session, REPLY(FORESEEN, foreseen, &foreseen), entry->required);
}

Status handle_foresee(Session *session) {
    static const ConvoyRules rules = {1, glance_next, NULL, glance_arrived, glance_end};

    if (!session->job) {
        session_reply_miss(session);
        return ONCECACHE_OK;
    }
    Glance *glance = NEW(Glance);
    *glance = (Glance){{&rules, session->service, session->account, ""},
                       session_ref(session),
                       session_request(session)->foresee->position};
    convoy_advance(&glance->convoy);
    return ONCECACHE_OK;
}
