/*
 * Opens and closes the fleet. Its parts are:
 *
 *   rules/          every decision, without I/O
 *   replicas.c      gives the rules the service's events, and runs their transactions (slot_txn.c)
 *   membership.c    runs their checks of the engine (health_check.c)
 *   outbox.c        keeps what is still to be sent in the store, and waits for it
 *   engines/        the servers, behind one interface, called on the threads of io_pool.c
 */
#include <openssl/crypto.h>

#include "base/random.h"
#include "base/text.h"
#include "daemon/fleet/engines/folder/folder.h"
#include "daemon/fleet/engines/registry.h"
#include "daemon/fleet/fleet_state.h"
#include "daemon/runtime/allocate.h"

bool fleet_helper_run(char **argv, int *exit_status) {
    if (!folder_helper_is_asked(argv))
        return false;
    *exit_status = folder_helper_main();
    return true;
}

static Status open_keys_and_engine(Engine *engine, const FleetSettings *settings,
                                   HmacKeys *hmac_keys) {
    if (!*settings->secret_file)
        return error_set(ONCECACHE_E_INVALID,
                         "fleet.url needs fleet.secret_file, to sign the executables that hosts "
                         "share; `openssl rand -hex 32` makes a secret");
    TRY(hmac_keys_read(settings->secret_file, hmac_keys));
    return engine_open(engine, settings);
}

Status fleet_check(const FleetSettings *settings, HmacKeys *hmac_keys) {
    Engine engine = {0};

    *hmac_keys = (HmacKeys){.count = 0};
    if (!*settings->url)
        return ONCECACHE_OK;
    TRY(open_keys_and_engine(&engine, settings, hmac_keys));
    engine_close(&engine);
    return ONCECACHE_OK;
}

static Status identify_host(Fleet *fleet, const Settings *settings) {
    char host_and_store[sizeof fleet->host + PATH_MAX];

    if (gethostname(fleet->host, sizeof fleet->host - 1) < 0)
        return error_from_errno("cannot get this host's name");
    text_copy_clean(fleet->host, sizeof fleet->host, fleet->host);
    snprintf(host_and_store, sizeof host_and_store, "%s:%s", fleet->host, settings->store_path);
    return digest_of(host_and_store, strlen(host_and_store), fleet->daemon);
}

/* A renewal may take a whole timeout to reach the engine, after it has waited for its turn there.
 */
static uint64_t lease_ttl_ms(const Fleet *fleet, const Settings *settings) {
    return MAX(settings->lease_ttl_ms,
               MAX(2 * fleet->settings.timeout_ms, 4 * fleet->engine.write_interval_ms));
}

static void on_slot_changed(void *context, const uint8_t digest[DIGEST_SIZE]) {
    Fleet *fleet = context;
    replicator_changed(&fleet->replicator, digest, fleet_now(fleet));
}

Status fleet_open(Fleet **out, const Settings *settings, Catalog *catalog, LeaseTable *leases,
                  FleetHooks hooks) {
    *out = NULL;
    if (!*settings->fleet.url)
        return ONCECACHE_OK;

    AUTO(free) Fleet *fleet = NEW(Fleet);
    fleet->loop = catalog->loop;
    fleet->settings = settings->fleet;
    fleet->catalog = catalog;
    fleet->hooks = hooks;
    fleet->replicator = (Replicator){.ops = &fleet_replicator_ops, .leases = leases};
    TRY(random_fill(fleet->replicator.seeds, sizeof fleet->replicator.seeds));
    TRY(identify_host(fleet, settings));
    TRY(open_keys_and_engine(&fleet->engine, &fleet->settings, &fleet->hmac_keys));
    fleet->space_names = space_names_new(fleet->loop, fleet->settings.match_users);
    fleet->io_pool = io_pool_new(fleet->loop, &fleet->engine);
    fleet->subscriber = subscriber_start(fleet->loop, &fleet->engine, on_slot_changed, fleet);
    fleet->replicator.terms = (FleetTerms){
        .timeout_ms = fleet->settings.timeout_ms,
        .lease_ttl_ms = lease_ttl_ms(fleet, settings),
        .poll_interval_min_ms = fleet->engine.poll_interval_min_ms,
        .write_interval_ms = fleet->engine.write_interval_ms,
        .read_only = fleet->settings.read_only,
        .conditional = true,
        .notifies = fleet->subscriber != NULL,
    };
    uv_timer_init(fleet->loop, &fleet->health_timer);
    uv_timer_init(fleet->loop, &fleet->drain_timer);
    uv_update_time(fleet->loop);
    replicator_start(&fleet->replicator, fleet_now(fleet));
    outbox_restore(fleet);
    *out = take(fleet);
    return ONCECACHE_OK;
}

void fleet_configure(Fleet *fleet, const Settings *settings, const HmacKeys *hmac_keys) {
    if (!fleet)
        return;
    fleet->replicator.terms.lease_ttl_ms = lease_ttl_ms(fleet, settings);
    if (hmac_keys->count == 0)
        return;
    fleet->hmac_keys = *hmac_keys;
    replicator_note_health(&fleet->replicator, HEALTH_EVENT_SECRET_CHANGED, fleet_now(fleet));
}

void fleet_stop(Fleet *fleet) {
    if (fleet)
        fleet->replicator.stopping = true;
}

void fleet_close(Fleet **handle) {
    Fleet *fleet = *handle;

    if (!fleet)
        return;
    fleet_drain(fleet);
    if (fleet->replicator.outbox_keys > 0 && !fleet->settings.read_only)
        log_warning("%zu uploads or removals have not reached the fleet; they will be sent after "
                    "the next start",
                    fleet->replicator.outbox_keys);
    fleet->engine.stopping = true;
    replicator_halt(&fleet->replicator, fleet_now(fleet));
    io_pool_stop(fleet->io_pool);
    subscriber_stop(fleet->subscriber);
    while (fleet->finding > 0)
        uv_run(fleet->loop, UV_RUN_ONCE);
    /* The loop runs below, and the store's events must no longer come here. */
    *handle = NULL;
    replicator_clear(&fleet->replicator);
    space_names_free(fleet->space_names);
    engine_close(&fleet->engine);
    uv_close((uv_handle_t *)&fleet->health_timer, NULL);
    uv_close((uv_handle_t *)&fleet->drain_timer, NULL);
    uv_run(fleet->loop, UV_RUN_NOWAIT);
    OPENSSL_cleanse(fleet, sizeof *fleet);
    free(fleet);
}

void fleet_space_enter(Fleet *fleet, const Namespace *space) {
    if (fleet)
        space_names_refresh(fleet->space_names, space);
}

Sharing fleet_space_sharing(const Fleet *fleet, const Namespace *space) {
    return fleet ? space_names_peek(fleet->space_names, space, &(FleetSpace){""}) : SHARING_UNKNOWN;
}
