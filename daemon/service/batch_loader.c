#include "daemon/service/batch_loader.h"

#include <assert.h>

#include "daemon/runtime/allocate.h"

static bool load_item_try(LoadItem *item);

static void load_item_end(LoadItem *item, Entry *entry) {
    BatchLoader *loader = item->loader;

    assert(loader->running > 0);
    loader->ops->loaded(loader, item, entry);
    free(item);
    loader->running--;
}

static void load_item_resume(LoadItem *item) {
    BatchLoader *loader = item->loader;

    if (!load_item_try(item))
        batch_loader_advance(loader);
}

static void on_loaded(Waiter *waiter, Entry *entry, Status status) {
    LoadItem *item = CONTAINER_OF(waiter, LoadItem, waiter);
    BatchLoader *loader = item->loader;

    item->declined = status < 0;
    if (status == ONCECACHE_MISS) {
        load_item_resume(item);
        return;
    }
    load_item_end(item, status == ONCECACHE_OK ? entry : NULL);
    batch_loader_advance(loader);
}

static void on_answer(FleetWaiter *fleet_waiter, const char *answer) {
    LoadItem *item = CONTAINER_OF(fleet_waiter, LoadItem, fleet_waiter);

    item->fleet_answer = answer;
    load_item_resume(item);
}

/* Returns true if on_answer() will be called. */
static bool load_item_ask_fleet(LoadItem *item) {
    if (item->fleet_answer || item->stays_local)
        return false;
    item->fleet_waiter = (FleetWaiter){.done = on_answer, .token = item->loader->token};
    item->fleet_answer =
        replicator_ask(&item->loader->service->replicator, &item->address, &item->fleet_waiter);
    return !item->fleet_answer;
}

/* Returns true if a callback has taken the item over. Otherwise the item has been freed. */
static bool load_item_try(LoadItem *item) {
    AUTO(entry_unref) Entry *entry = NULL;
    BatchLoader *loader = item->loader;
    Catalog *catalog = &loader->service->catalog;

    item->declined = loader->service->stopping || catalog_find(catalog, &item->address, &entry) < 0;
    item->ruled_out = entry && !entry_suits_token(entry, loader->token);
    bool is_here = entry && !item->ruled_out;
    if (is_here && loader->ops->wants)
        item->declined = !loader->ops->wants(loader, entry);

    if (is_here && !item->declined) {
        catalog_load(catalog, entry, &loader->space_state->lane, &item->waiter);
        return true;
    }
    if (!item->declined && load_item_ask_fleet(item))
        return true;
    load_item_end(item, NULL);
    return false;
}

void batch_loader_advance(BatchLoader *loader) {
    /* A load from memory ends at once and calls this again; the loop below carries on for it. */
    if (loader->advancing)
        return;
    loader->advancing = true;
    while (loader->running < loader->ops->concurrency) {
        AUTO(free) LoadItem *item = NEW(LoadItem);
        item->loader = loader;
        item->address.space = loader->space_state->space;
        item->waiter.done = on_loaded;
        if (!loader->ops->next(loader, item))
            break;
        loader->running++;
        load_item_try(take(item));
    }
    loader->advancing = false;
    if (loader->running == 0)
        loader->ops->idle(loader);
}
