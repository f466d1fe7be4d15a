/*
 * For `doctor`: does what one host does to publish an entry, and another to load it. It uploads a
 * blob, takes a cell and then replaces it, reads both back and compares them, and removes them.
 *
 * The names are random and lie in the user's own namespace, so no job sees them, and a policy that
 * treats that namespace differently shows.
 */
#include <openssl/rand.h>

#include "daemon/fleet/fleet_state.h"
#include "daemon/runtime/allocate.h"

typedef struct RoundTrip {
    FleetCall call;
    bool conditional;
    ObjectName name;
    const char *step;
    size_t compared;
    uint8_t content[MIB];
    FleetRoundTripDone *done;
    void *context;
} RoundTrip;

static Status error_other_bytes(void) {
    return error_set(ONCECACHE_E_PROTOCOL, "other bytes came back");
}

/* Turns the outcomes that a working engine would not give here into errors. */
static Status require_ok(Status status) {
    if (status <= ONCECACHE_OK)
        return status;
    return error_set(ONCECACHE_E_PROTOCOL,
                     status == ONCECACHE_MISS
                         ? "the engine evicted it at once; give the engine more space"
                         : "the engine refused a conditional write whose condition was true");
}

static Status content_read(void *context, uint64_t offset, void *buffer, size_t size) {
    const RoundTrip *trip = context;

    if (size > 0)
        memcpy(buffer, trip->content + offset, size);
    return ONCECACHE_OK;
}

static Status content_compare(void *context, const void *data, size_t size) {
    RoundTrip *trip = context;

    if (size > sizeof trip->content - trip->compared ||
        memcmp(data, trip->content + trip->compared, size) != 0)
        return error_other_bytes();
    trip->compared += size;
    return ONCECACHE_OK;
}

/* The first write stands for the lease, and the second for the record that ends it. */
static Status cell_send(RoundTrip *trip, EngineConn *conn) {
    const EngineOps *ops = conn->engine->ops;
    Version version = {""};

    for (const uint8_t *data = trip->content; data < trip->content + 2 * (size_t)DIGEST_SIZE;
         data += DIGEST_SIZE) {
        AUTO(cell_clear) Cell cell = {0};
        trip->step = "recorded";
        TRY(require_ok(ops->write(conn, trip->name.text, data, DIGEST_SIZE,
                                  trip->conditional ? &version : NULL, WRITE_QUIET)));
        trip->step = "looked up";
        TRY(require_ok(ops->read(conn, trip->name.text, &cell)));
        if (!cell.data || cell.size != DIGEST_SIZE || memcmp(cell.data, data, DIGEST_SIZE) != 0)
            return error_other_bytes();
        version = cell.version;
    }
    return ONCECACHE_OK;
}

static Status entry_send(RoundTrip *trip, EngineConn *conn) {
    const EngineOps *ops = conn->engine->ops;

    trip->step = "uploaded";
    TRY(ops->put_blob(conn, trip->name.text, sizeof trip->content, content_read, trip));
    TRY(cell_send(trip, conn));
    trip->step = "downloaded";
    TRY(require_ok(
        ops->get_blob(conn, trip->name.text, sizeof trip->content, content_compare, trip)));
    trip->step = "removed";
    return trip->compared == sizeof trip->content ? ONCECACHE_OK : error_other_bytes();
}

static Status entry_remove(const RoundTrip *trip, EngineConn *conn) {
    TRY(conn->engine->ops->remove_blob(conn, trip->name.text, sizeof trip->content));
    return conn->engine->ops->remove_cell(conn, trip->name.text);
}

static Status round_trip_work(FleetCall *call, EngineConn *conn, FleetSpace *space) {
    RoundTrip *trip = CONTAINER_OF(call, RoundTrip, call);
    Failure result;

    TRY(probe_name(&trip->name, space));
    if (RAND_bytes(trip->content, sizeof trip->content) != 1)
        return error_set(ONCECACHE_E_SYSTEM, "cannot get random bytes");
    if (failure_keep(&result, entry_send(trip, conn)) >= 0)
        failure_keep(&result, entry_remove(trip, conn));
    else if (result.status != ONCECACHE_E_UNAVAILABLE)
        (void)entry_remove(trip, conn);
    return result.status < 0 ? error_set(result.status, "an entry could not be %s: %s", trip->step,
                                         result.message)
                             : ONCECACHE_OK;
}

static void round_trip_done(FleetCall *call, Status status) {
    AUTO(free) RoundTrip *trip = CONTAINER_OF(call, RoundTrip, call);
    Fleet *fleet = call->fleet;

    trip->done(trip->context, status);
    if (status < 0)
        replicator_note_health(&fleet->replicator, HEALTH_EVENT_REFUSED, fleet_now(fleet));
}

bool fleet_round_trip(Fleet *fleet, const Namespace *space, FleetRoundTripDone *done,
                      void *context) {
    if (!fleet_is_up(fleet) || fleet->settings.read_only)
        return false;

    RoundTrip *trip = NEW(RoundTrip);
    trip->call = (FleetCall){.work = round_trip_work, .done = round_trip_done};
    trip->conditional = fleet->replicator.terms.conditional;
    trip->done = done;
    trip->context = context;
    fleet_call_send(fleet, &trip->call, space);
    return true;
}
