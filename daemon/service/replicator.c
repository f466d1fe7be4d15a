#include <utlist.h>

#include "daemon/runtime/allocate.h"
#include "daemon/service/key_sync.h"
#include "proto/message.h"

#define TICK_MS 50
/* What is kept for a fleet that is down. */
#define OWING_MAX 10000
#define OWED_MS_MAX (UINT64_C(24) * 3600 * 1000)
#define DRAIN_MS 10000

Errand *errand_find(const Errands *errands, const Address *address) {
    Errand *errand;
    HASH_FIND(hh, errands->table, address, sizeof *address, errand);
    return errand;
}

static void errand_free(Errand *errand) {
    HASH_DELETE(hh, errand->errands->table, errand);
    message_free(errand->holder);
    free(errand->failure);
    free(errand);
}

static void on_tick(uv_timer_t *timer) {
    Errands *errands = CONTAINER_OF(timer, Errands, tick);
    Errand *errand, *following;

    HASH_ITER (hh, errands->table, errand, following) {
        if (errand->owes && !errand->visit && uv_now(timer->loop) > errand->owed_at + OWED_MS_MAX)
            errand_drop_debts(errand);
        errand_mind_queue(errand);
        errand_advance(errand);
        if (errand_is_idle(errand))
            errand_free(errand);
    }
    if (!errands->table)
        uv_timer_stop(timer);
}

static Errand *errand_get(Errands *errands, const Address *address) {
    Errand *errand = errand_find(errands, address);

    if (errand)
        return errand;
    errand = NEW(Errand);
    *errand = (Errand){.address = *address, .errands = errands};
    /* Without randomness, two hosts might compile. */
    (void)random_fill(&errand->lease, sizeof errand->lease);
    HASH_ADD(hh, errands->table, address, sizeof errand->address, errand);
    if (!uv_is_active((uv_handle_t *)&errands->tick))
        uv_timer_start(&errands->tick, on_tick, TICK_MS, TICK_MS);
    return errand;
}

void errands_catch_up(Errands *errands) {
    size_t before = errands->uploading;

    for (Errand *errand = errands->table; errand && errands->uploading == before;
         errand = errand->hh.next)
        if (errand->offers)
            errand_advance(errand);
}

static void on_breaker(void *context) {
    Errands *errands = context;

    for (Errand *errand = errands->table; errand; errand = errand->hh.next) {
        errand->due = 0;
        if (!fleet_is_up(errands->fleet))
            errand_go_local(errand, "down");
    }
}

static void on_change(void *context, const uint8_t digest[DIGEST_SIZE]) {
    Errands *errands = context;

    for (Errand *errand = errands->table; errand; errand = errand->hh.next) {
        if (digest && memcmp(errand->address.digest, digest, DIGEST_SIZE) != 0)
            continue;
        errand->stirred = true;
        errand_advance(errand);
    }
}

Status errands_open(Errands *errands, Service *service) {
    *errands = (Errands){.service = service};
    TRY(fleet_open(service->loop, service->settings, service->catalog.database,
                   (FleetObserver){on_breaker, on_change, errands}, &errands->fleet));
    if (errands->fleet)
        uv_timer_init(service->loop, &errands->tick);
    return ONCECACHE_OK;
}

size_t errands_owed(const Errands *errands) {
    return errands->fleet->settings.read_only ? 0 : errands->owing;
}

void errands_close(Errands *errands) {
    if (!errands->fleet)
        return;

    uv_loop_t *loop = errands->service->loop;
    for (uint64_t until = uv_now(loop) + DRAIN_MS; errands_owed(errands) + errands->routines > 0 &&
                                                   fleet_is_up(errands->fleet) &&
                                                   uv_now(loop) < until;)
        uv_run(loop, UV_RUN_ONCE);
    if (errands_owed(errands) > 0)
        log_warning("the fleet has not got %zu entries or tombstones of this host's",
                    errands->owing);
    errands->fleet->site.stopping = true;
    on_breaker(errands);
    uv_close((uv_handle_t *)&errands->tick, NULL);
    fleet_close(errands->fleet);
    errands->fleet = NULL;
    while (errands->table) {
        errand_drop_debts(errands->table);
        errand_free(errands->table);
    }
}

const char *errands_ask(Errands *errands, const Address *address, Asker *asker) {
    const Claim *holder, *waiters;

    if (!errands->fleet || errands->service->stopping)
        return "";
    if (leases_find(&errands->service->leases, address, &holder, &waiters))
        return "compiling";

    /* Even while the fleet is down, so that the lease is taken once it is back. */
    Errand *errand = errand_get(errands, address);
    bool uploading = (errand->visit && errand->visit->offers) || (errand->offers && errand->holds);
    if (!fleet_is_up(errands->fleet) || uploading) {
        if (asker->wants_lease)
            snprintf(errand->token, sizeof errand->token, "%s", asker->token);
        errand_count(errand, COUNTER_FLEET_SKIPS, !uploading);
        return uploading ? "absent" : "down";
    }
    asker->since = uv_now(errands->service->loop);
    DL_APPEND(errand->askers, asker);
    errand_advance(errand);
    return NULL;
}

void errands_resumed(Errands *errands, const Address *address) {
    if (!errands->fleet)
        return;

    Errand *errand = errand_get(errands, address);
    errand->blocks = false;
    errand->resumes = true;
    errand->due = 0;
    errand_advance(errand);
}

void errands_lease_ended(Errands *errands, const Address *address, unsigned deaths,
                         const char *failure) {
    Errand *errand = errand_find(errands, address);

    if (!errand)
        return;
    errand->blocks = errand->resumes = false;
    errand->sighting = (Sighting){0};
    if (errand->holds)
        errand_end_lease(errand, deaths, failure);
    errand_advance(errand);
}

/* NULL where too much is owed already. */
static Errand *errand_owing(Errands *errands, const Address *address) {
    Errand *errand = errand_get(errands, address);

    if (!errand->owes && !errand->holds && errands->owing >= OWING_MAX) {
        errand_count(errand, COUNTER_FLEET_UPLOADS_DROPPED, 1);
        return NULL;
    }
    errand->owed_at = uv_now(errands->service->loop);
    errand->failures = 0;
    return errand;
}

void errands_published(Errands *errands, const Entry *entry, const Entry *replaced,
                       ProtobufCBinaryData named) {
    if (!errands->fleet || name_is_local(entry->info->key->name))
        return;

    bool offers = !errands->fleet->settings.read_only;
    bool names_one = named.len == ONCECACHE_ID_SIZE;
    Errand *errand =
        offers || replaced || names_one ? errand_owing(errands, &entry->address) : NULL;
    if (!errand)
        return;
    if (replaced)
        burials_add(&errand->burials, replaced->info->id.data);
    /* This host may have lost its copy of that one, while the fleet still has it. */
    if (names_one)
        burials_add(&errand->burials, named.data);
    /* Apart from the upload, which may never happen. */
    if (offers && *entry->info->token) {
        errand->purge.any = true;
        snprintf(errand->purge.spared, sizeof errand->purge.spared, "%s", entry->info->token);
    }
    errand->offers = offers;
    memcpy(errand->offered.bytes, entry->info->id.data, ONCECACHE_ID_SIZE);
    errand_recount(errand);
}

void errands_saved(Errands *errands, const Address *address) {
    Errand *errand = errand_find(errands, address);

    if (errand)
        errand_advance(errand);
}

/* NULL if that debt cannot be kept. */
static Errand *errand_burying(Errands *errands, const Address *address,
                              const uint8_t id[ONCECACHE_ID_SIZE]) {
    Errand *errand = errands->fleet ? errand_owing(errands, address) : NULL;

    if (!errand)
        return NULL;
    burials_add(&errand->burials, id);
    errand->offers &= memcmp(errand->offered.bytes, id, ONCECACHE_ID_SIZE) != 0;
    errand_recount(errand);
    return errand;
}

void errands_bury(Errands *errands, const Address *address, const uint8_t id[ONCECACHE_ID_SIZE]) {
    Errand *errand = errand_burying(errands, address, id);

    if (errand)
        errand_advance(errand);
}

bool errands_remove(Errands *errands, const Entry *entry, bool any_id, Asker *witness) {
    Errand *errand = errand_burying(errands, &entry->address, entry->info->id.data);

    if (!errand || errands->fleet->settings.read_only || !fleet_is_up(errands->fleet))
        return false;
    if (any_id)
        errand->purge = (Purge){.any = true};
    DL_APPEND(errand->witnesses, witness);
    errand_advance(errand);
    return true;
}

const Pb__Holder *errands_awaited(const Errands *errands, const Address *address,
                                  uint64_t *for_ms) {
    const Errand *errand = errand_find(errands, address);

    if (!errand || !errand->blocks)
        return NULL;
    *for_ms = MAX(errand->holder->for_ms + uv_now(errands->service->loop) - errand->seen_at,
                  uv_now(errands->service->loop) - errand->blocked_at);
    return errand->holder;
}
