#include "daemon/fleet/engines/redis/redis.h"

#include "daemon/fleet/engines/redis/blobs.h"
#include "daemon/fleet/engines/redis/cells.h"

static Status redis_site_open(EngineSite *site) {
    AUTO(free) RedisAddress *address = calloc(1, sizeof *address);

    if (!address)
        return error_no_memory();
    TRY(redis_address_parse(address, site->settings));
    site->shared = take(address);
    return ONCECACHE_OK;
}

static void redis_site_close(EngineSite *site) {
    free(take(site->shared));
}

static Status redis_open(EngineSite *site, Engine **engine) {
    RedisConn *redis = calloc(1, sizeof *redis);

    if (!redis)
        return error_no_memory();
    redis->engine.site = site;
    redis->address = site->shared;
    *engine = &redis->engine;
    return ONCECACHE_OK;
}

static void redis_close(Engine *engine) {
    RedisConn *redis = CONTAINER_OF(engine, RedisConn, engine);

    redis_conn_close(redis);
    free(redis);
}

const EngineKind redis_kind = {
    .site_open = redis_site_open,
    .site_close = redis_site_close,
    .open = redis_open,
    .close = redis_close,
    .read = redis_cell_read,
    .write = redis_cell_write,
    .find = redis_cells_find,
    .put_blob = redis_blob_put,
    .get_blob = redis_blob_get,
    .remove_blob = redis_blob_remove,
    .listen = redis_cells_listen,
};
