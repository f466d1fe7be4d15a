#include "daemon/fleet/health_check.h"

#include <ctype.h>

#include "base/clock.h"
#include "base/random.h"
#include "daemon/fleet/object_names.h"

/* The identity, and as many random bytes, so that no two writes are alike. */
#define CELL_SIZE (2 * (size_t)ONCECACHE_ID_SIZE)

/* OK with the cell, or MISS for a host that may not make it. */
static Status identity_read(Engine *engine, Cell *cell) {
    const EngineKind *kind = engine->site->kind;
    uint8_t fresh[CELL_SIZE];

    Status status = kind->read(engine, IDENTITY_CELL, cell);
    TRY(status);
    if (cell->data && cell->size == sizeof fresh)
        return ONCECACHE_OK;
    if (engine->site->settings->read_only)
        return ONCECACHE_MISS;

    TRY(random_fill(fresh, sizeof fresh));
    status = kind->write(engine, IDENTITY_CELL, fresh, sizeof fresh, &cell->version, false);
    if (status == STATUS_UNSUPPORTED)
        status = kind->write(engine, IDENTITY_CELL, fresh, sizeof fresh, NULL, false);
    TRY(status);
    free(take(cell->data));
    TRY(kind->read(engine, IDENTITY_CELL, cell));
    if (!cell->data || cell->size != sizeof fresh)
        return error_set(ONCECACHE_E_PROTOCOL, "the engine does not keep what is written to it");
    return ONCECACHE_OK;
}

/* Writes the same identity again, under the two kinds of condition, each of them false. */
static Status conditions_test(Engine *engine, const Cell *cell, bool *enforced) {
    Version versions[] = {{""}, cell->version};
    char *digit = versions[1].text;

    while (*digit && !isxdigit((unsigned char)*digit))
        digit++;
    if (*digit)
        *digit = *digit == '0' ? '1' : '0';
    *enforced = true;
    for (size_t i = 0; i < COUNT_OF(versions) && *enforced; i++) {
        TRY(random_fill(cell->data + ONCECACHE_ID_SIZE, CELL_SIZE - ONCECACHE_ID_SIZE));
        Status status = engine->site->kind->write(engine, IDENTITY_CELL, cell->data, cell->size,
                                                  &versions[i], false);
        TRY(status);
        *enforced = status == STATUS_CONFLICT;
    }
    return ONCECACHE_OK;
}

Status health_check_work(IoJob *io_job, Engine *engine) {
    AUTO(cell_clear) Cell cell = {0};
    HealthCheck *check = CONTAINER_OF(io_job, HealthCheck, io_job);
    const FleetSettings *settings = engine->site->settings;
    uint64_t began_at = steady_ms();

    Status status = identity_read(engine, &cell);
    TRY(status);
    check->identified = status == ONCECACHE_OK;
    if (check->identified)
        memcpy(check->identity, cell.data, sizeof check->identity);
    if (check->identified && check->tests_conditions && !settings->read_only)
        TRY(conditions_test(engine, &cell, &check->conditional));
    /* A fetch takes about as many requests, and would only time out again. */
    if (steady_ms() - began_at > 2 * settings->timeout_ms)
        return error_set(ONCECACHE_E_UNAVAILABLE, "it answers too slowly for fleet.timeout");
    return ONCECACHE_OK;
}
