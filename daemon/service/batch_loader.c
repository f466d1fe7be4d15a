#include "daemon/service/batch_loader.h"

#include "daemon/runtime/allocate.h"

static bool haul_try(Haul *haul);

static void haul_end(Haul *haul, Entry *entry) {
    Convoy *convoy = haul->convoy;

    convoy->rules->arrived(convoy, haul, entry);
    free(haul);
    convoy->running--;
}

static void haul_resume(Haul *haul) {
    Convoy *convoy = haul->convoy;

    if (!haul_try(haul))
        convoy_advance(convoy);
}

static void on_loaded(Waiter *waiter, Entry *entry, Status status) {
    Haul *haul = CONTAINER_OF(waiter, Haul, waiter);
    Convoy *convoy = haul->convoy;

    haul->declined = status < 0;
    if (status == ONCECACHE_MISS) {
        haul_resume(haul);
        return;
    }
    haul_end(haul, status == ONCECACHE_OK ? entry : NULL);
    convoy_advance(convoy);
}

static void on_answer(Asker *asker, const char *answer) {
    Haul *haul = CONTAINER_OF(asker, Haul, asker);

    haul->fleet_answer = answer;
    haul_resume(haul);
}

/* Whether an answer will come. */
static bool haul_ask_fleet(Haul *haul) {
    if (haul->fleet_answer || haul->stays_local)
        return false;
    haul->asker = (Asker){.done = on_answer, .token = haul->convoy->token};
    haul->fleet_answer = errands_ask(&haul->convoy->service->errands, &haul->address, &haul->asker);
    return !haul->fleet_answer;
}

/* Whether a callback has taken it over. If not, it has ended. */
static bool haul_try(Haul *haul) {
    AUTO(entry_unref) Entry *entry = NULL;
    Convoy *convoy = haul->convoy;
    Catalog *catalog = &convoy->service->catalog;

    haul->declined = convoy->service->stopping || catalog_find(catalog, &haul->address, &entry) < 0;
    haul->ruled_out = entry && !entry_suits_token(entry, convoy->token);
    bool is_here = entry && !haul->ruled_out;
    if (is_here && convoy->rules->wants)
        haul->declined = !convoy->rules->wants(convoy, entry);

    if (is_here && !haul->declined) {
        catalog_load(catalog, entry, &convoy->account->lane, &haul->waiter);
        return true;
    }
    if (!haul->declined && haul_ask_fleet(haul))
        return true;
    haul_end(haul, NULL);
    return false;
}

void convoy_advance(Convoy *convoy) {
    /* A load that ends at once calls this again. */
    if (convoy->advancing)
        return;
    convoy->advancing = true;
    while (convoy->running < convoy->rules->width) {
        AUTO(free) Haul *haul = NEW(Haul);
        haul->convoy = convoy;
        haul->address.space = convoy->account->space;
        haul->waiter.done = on_loaded;
        if (!convoy->rules->next(convoy, haul))
            break;
        convoy->running++;
        haul_try(take(haul));
    }
    convoy->advancing = false;
    if (convoy->running == 0)
        convoy->rules->idle(convoy);
}
