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
static Status conditions_test(Engine *engine, const Cell *cell, bool *kept) {
    Version versions[] = {{""}, cell->version};
    char *digit = versions[1].text;

    while (*digit && !isxdigit((unsigned char)*digit))
        digit++;
    if (*digit)
        *digit = *digit == '0' ? '1' : '0';
    *kept = true;
    for (size_t i = 0; i < COUNT_OF(versions) && *kept; i++) {
        TRY(random_fill(cell->data + ONCECACHE_ID_SIZE, CELL_SIZE - ONCECACHE_ID_SIZE));
        Status status = engine->site->kind->write(engine, IDENTITY_CELL, cell->data, cell->size,
                                                  &versions[i], false);
        TRY(status);
        *kept = status == STATUS_CONFLICT;
    }
    return ONCECACHE_OK;
}

Status probe_work(IoJob *io_job, Engine *engine) {
    AUTO(cell_clear) Cell cell = {0};
    Probe *probe = CONTAINER_OF(io_job, Probe, io_job);
    const FleetSettings *settings = engine->site->settings;
    uint64_t began = steady_ms();

    Status status = identity_read(engine, &cell);
    TRY(status);
    probe->identified = status == ONCECACHE_OK;
    if (probe->identified)
        memcpy(probe->identity, cell.data, sizeof probe->identity);
    if (probe->identified && probe->tests_conditions && !settings->read_only)
        TRY(conditions_test(engine, &cell, &probe->conditional));
    /* A fetch takes about as many requests, and would only time out again. */
    if (steady_ms() - began > 2 * settings->timeout_ms)
        return error_set(ONCECACHE_E_UNAVAILABLE, "it answers too slowly for fleet.timeout");
    return ONCECACHE_OK;
}
