#include "daemon/fleet/routine_sync.h"

#include "base/clock.h"
#include "proto/message.h"

static Status routine_read(RoutineTrip *trip, Engine *engine, const FleetSpace *space) {
    AUTO(cell_clear) Cell cell = {0};
    AUTO(message_free) Pb__SharedRoutine *shared = NULL;

    Status status = engine->site->kind->read(engine, routine_name(space, trip->name).text, &cell);
    if (status == ONCECACHE_OK &&
        secrets_open(&trip->secrets, &pb__shared_routine__descriptor, cell.data, cell.size,
                     &shared) >= 0 &&
        strcmp(shared->space, space->name) == 0 && routine_is_sound(shared->routine) &&
        bytes_equal(shared->routine->name, bytes_view(trip->name, DIGEST_SIZE)))
        trip->routine = take(shared->routine);
    return status;
}

static Status routine_write(const RoutineTrip *trip, Engine *engine, FleetSpace *space) {
    AUTO(free) uint8_t *sealed = NULL;
    Pb__SharedRoutine shared = PB__SHARED_ROUTINE__INIT;
    size_t size;

    shared.space = space->name;
    shared.routine = trip->routine;
    TRY(secrets_seal(&trip->secrets, &shared, &sealed, &size));
    return engine->site->kind->write(engine, routine_name(space, trip->name).text, sealed, size,
                                     NULL, false);
}

static Status routine_work(Trip *base, Engine *engine) {
    RoutineTrip *trip = CONTAINER_OF(base, RoutineTrip, trip);

    base->deadline = steady_ms() + engine->site->settings->timeout_ms;
    FleetSpace space = fleet_space_of(&trip->space, engine->site->settings->match_users);
    if (!*space.name)
        return ONCECACHE_OK;
    Status status =
        trip->routine ? routine_write(trip, engine, &space) : routine_read(trip, engine, &space);
    /* An engine that refuses a hint may still serve entries. */
    return status == ONCECACHE_E_UNAVAILABLE ? status : ONCECACHE_OK;
}

void routine_trip_send(Fleet *fleet, RoutineTrip *trip) {
    trip->trip.work = routine_work;
    trip->secrets = fleet->secrets;
    fleet_send(fleet, &trip->trip);
}
