#include "daemon/fleet/routine_sync.h"

#include "base/clock.h"
#include "proto/message.h"

static Status routine_read(RoutineSync *io_job, Engine *engine, const FleetSpace *space) {
    AUTO(cell_clear) Cell cell = {0};
    AUTO(message_free) Pb__SharedRoutine *shared = NULL;

    Status status = engine->site->kind->read(engine, routine_name(space, io_job->name).text, &cell);
    if (status == ONCECACHE_OK &&
        hmac_keys_unpack_verified(&io_job->secrets, &pb__shared_routine__descriptor, cell.data,
                                  cell.size, &shared) >= 0 &&
        strcmp(shared->space, space->name) == 0 && routine_is_sound(shared->routine) &&
        bytes_equal(shared->routine->name, bytes_view(io_job->name, DIGEST_SIZE)))
        io_job->routine = take(shared->routine);
    return status;
}

static Status routine_write(const RoutineSync *io_job, Engine *engine, FleetSpace *space) {
    AUTO(free) uint8_t *sealed = NULL;
    Pb__SharedRoutine shared = PB__SHARED_ROUTINE__INIT;
    size_t size;

    shared.space = space->name;
    shared.routine = io_job->routine;
    TRY(hmac_keys_pack_signed(&io_job->secrets, &shared, &sealed, &size));
    return engine->site->kind->write(engine, routine_name(space, io_job->name).text, sealed, size,
                                     NULL, false);
}

static Status routine_work(IoJob *base, Engine *engine) {
    RoutineSync *io_job = CONTAINER_OF(base, RoutineSync, io_job);

    base->deadline = steady_ms() + engine->site->settings->timeout_ms;
    FleetSpace space = fleet_space_of(&io_job->space, engine->site->settings->match_users);
    if (!*space.name)
        return ONCECACHE_OK;
    Status status = io_job->routine ? routine_write(io_job, engine, &space)
                                    : routine_read(io_job, engine, &space);
    /* An engine that refuses a hint may still serve entries. */
    return status == ONCECACHE_E_UNAVAILABLE ? status : ONCECACHE_OK;
}

void routine_sync_start(Fleet *fleet, RoutineSync *io_job) {
    io_job->io_job.work = routine_work;
    io_job->secrets = fleet->secrets;
    fleet_send(fleet, &io_job->io_job);
}
