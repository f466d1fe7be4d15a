/* oncecache, through the shared library and its public calls. */
#include <stdlib.h>

#include <oncecache/oncecache.h>

#include "tests/bench/driver/contender.h"

static oncecache_client *client;
static oncecache_lease *lease;

static void cache_open(const char *place) {
    CHECK(oncecache_client_new(&client) == ONCECACHE_OK);
    CHECK(oncecache_client_set_socket(client, place) == ONCECACHE_OK);
}

static void *cache_key_new(uint64_t number) {
    oncecache_key *key;

    CHECK(oncecache_key_new("kernel", &key) == ONCECACHE_OK);
    oncecache_key_add(key, "unit", &number, sizeof number);
    oncecache_key_add_text(key, "compiler", "nvcc 13.0.88");
    oncecache_key_add_text(key, "target", "sm_90a");
    CHECK(oncecache_key_finish(key) == ONCECACHE_OK);
    return key;
}

static void cache_key_free(void *key) {
    oncecache_key_free(key);
}

static void publish(const Item *item, bool durable) {
    oncecache_draft *draft;

    CHECK(oncecache_draft_new(&draft) == ONCECACHE_OK);
    oncecache_draft_add(draft, ONCECACHE_EXECUTABLE, item->data, item->size);
    oncecache_draft_set_durable(draft, durable);
    CHECK((lease ? oncecache_lease_publish(lease, draft)
                 : oncecache_publish(client, item->key, draft)) == ONCECACHE_OK);
    oncecache_draft_free(draft);
    oncecache_lease_free(lease);
    lease = NULL;
}

static void cache_put(const Item *item) {
    publish(item, false);
}

static void cache_put_durably(const Item *item) {
    publish(item, true);
}

static oncecache_entry *fetch(const Item *item, oncecache_status expected) {
    oncecache_entry *entry;

    CHECK(oncecache_fetch(client, item->key, ONCECACHE_WAIT_DEFAULT, &entry, &lease) == expected);
    return entry;
}

static uint64_t entry_use(oncecache_entry *entry) {
    size_t size;
    const void *data = oncecache_entry_part(entry, ONCECACHE_EXECUTABLE, &size);
    uint64_t sum = lines_read(data, size);

    oncecache_entry_free(entry);
    return sum;
}

static uint64_t cache_get(const Item *item) {
    return entry_use(fetch(item, ONCECACHE_HIT));
}

static uint64_t cache_get_all(const Item *items, size_t count) {
    const oncecache_key **keys = buffer_new(count * sizeof(oncecache_key *));
    oncecache_entry **entries = buffer_new(count * sizeof(oncecache_entry *));
    uint64_t sum = 0;

    for (size_t i = 0; i < count; i++)
        keys[i] = items[i].key;
    CHECK(oncecache_lookup_many(client, keys, count, entries) == ONCECACHE_HIT);
    for (size_t i = 0; i < count; i++)
        sum += entry_use(entries[i]);
    free(keys);
    free(entries);
    return sum;
}

static void cache_lease(const Item *item) {
    fetch(item, ONCECACHE_LEASE);
}

/* The entry is freed only by the next call, so that the time of this hit excludes that. */
static void cache_await(const Item *item) {
    static oncecache_entry *kept;

    oncecache_entry_free(kept);
    kept = fetch(item, ONCECACHE_HIT);
}

const Contender cache = {
    .name = "oncecache",
    .open = cache_open,
    .put = cache_put,
    .get = cache_get,
    .key_new = cache_key_new,
    .key_free = cache_key_free,
    .get_all = cache_get_all,
    .put_durably = cache_put_durably,
    .lease = cache_lease,
    .await = cache_await,
};
