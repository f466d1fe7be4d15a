#include "daemon/store/format/usage.h"

#include <assert.h>
#include <endian.h>

#define USAGE_ROW_NUMBERS (sizeof(UsageRow) / sizeof(uint64_t))
#define TOTALS_NUMBERS (sizeof(Totals) / sizeof(uint64_t))

/* These structs are stored as rows of numbers, so their layout is part of the store's format. */
static_assert(USAGE_ROW_NUMBERS == 8 && TOTALS_NUMBERS == 5, "see docs/store.md");
static_assert(sizeof(Address) <= TABLE_KEY_MAX, "an address must fit in a Position");

/* The key of the store's GDSF clock in TABLE_META. */
static const Slice clock_key = {"floor", 5};

/* What follows the namespace and its NUL in an index key. The row's value is the entry's key. */
typedef struct __attribute__((packed)) PackedEvictionKey {
    uint8_t kind;
    uint64_t priority, serial;
} PackedEvictionKey;

static size_t prefix_size(const Namespace *space) {
    return strlen(space->name) + 1;
}

Position address_key(const Address *address) {
    size_t prefix = prefix_size(&address->space);
    Position key = {.size = prefix + DIGEST_SIZE};

    memcpy(key.bytes, address->space.name, prefix);
    memcpy(key.bytes + prefix, address->digest, DIGEST_SIZE);
    return key;
}

bool address_from_key(Address *address, Slice key) {
    size_t length = strnlen(key.data, key.size);

    if (length == 0 || length >= NAMESPACE_SIZE || key.size != length + 1 + DIGEST_SIZE)
        return false;
    *address = (Address){0};
    memcpy(address->space.name, key.data, length);
    memcpy(address->digest, (const uint8_t *)key.data + length + 1, DIGEST_SIZE);
    return true;
}

/* ---- Totals ---- */

static Slice namespace_slice(const Namespace *space) {
    return (Slice){space->name, strlen(space->name)};
}

/* Changes if any one number changes. It is 0 for a missing row, which reads as all zeros. */
static uint64_t totals_checksum(const Totals *totals) {
    return totals->entries ^ totals->stored_bytes * 3 ^ totals->pinned_bytes * 5 ^
           totals->unpinned_attached_bytes * 7 ^ totals->clock * 9;
}

static Totals usage_totals(const UsageRow *row) {
    if (!row)
        return (Totals){0};
    return (Totals){1, usage_bytes(row), row->pinned ? usage_bytes(row) : 0,
                    row->pinned ? 0 : row->attached_bytes};
}

static void total_change(uint64_t *total, uint64_t removed, uint64_t added) {
    *total = *total - MIN(*total, removed) + added;
}

static void totals_change(Totals *totals, Totals removed, Totals added) {
    total_change(&totals->entries, removed.entries, added.entries);
    total_change(&totals->stored_bytes, removed.stored_bytes, added.stored_bytes);
    total_change(&totals->pinned_bytes, removed.pinned_bytes, added.pinned_bytes);
    total_change(&totals->unpinned_attached_bytes, removed.unpinned_attached_bytes,
                 added.unpinned_attached_bytes);
}

Status totals_count(Transaction *transaction, const Namespace *space, Totals *totals) {
    Position position = {.size = prefix_size(space)};
    Address address;
    Status status;
    UsageRow row;

    *totals = (Totals){0};
    memcpy(position.bytes, space->name, position.size);
    while ((status = table_next(transaction, TABLE_USAGE, &position, &(Slice){0})) ==
               ONCECACHE_OK &&
           address_from_key(&address, position_key(&position)) &&
           namespace_equal(&address.space, space)) {
        TRY(usage_get(transaction, &address, &row));
        totals_change(totals, (Totals){0}, usage_totals(&row));
    }
    return status < 0 ? status : ONCECACHE_OK;
}

Status totals_get(Transaction *transaction, const Namespace *space, Totals *totals) {
    uint64_t numbers[1 + TOTALS_NUMBERS];

    TRY(table_get_numbers(transaction, TABLE_TOTALS, namespace_slice(space), numbers,
                          COUNT_OF(numbers)));
    memcpy(totals, numbers + 1, sizeof *totals);
    return numbers[0] == totals_checksum(totals) ? ONCECACHE_OK
                                                 : totals_count(transaction, space, totals);
}

Status totals_read(Database *database, const Namespace *space, Totals *totals) {
    AUTO(transaction_end) Transaction transaction = {0};
    TRY(transaction_read(&transaction, database));
    return totals_get(&transaction, space, totals);
}

Status totals_put(Transaction *transaction, const Namespace *space, const Totals *totals) {
    uint64_t numbers[1 + TOTALS_NUMBERS] = {totals_checksum(totals)};

    if (totals->entries == 0 && totals->stored_bytes == 0)
        return table_delete(transaction, TABLE_TOTALS, namespace_slice(space));
    memcpy(numbers + 1, totals, sizeof *totals);
    return table_put_numbers(transaction, TABLE_TOTALS, namespace_slice(space), numbers,
                             COUNT_OF(numbers));
}

Status totals_next(Transaction *transaction, Namespace *space, Totals *totals) {
    Position position = {.size = strlen(space->name)};
    Status status;

    memcpy(position.bytes, space->name, position.size);
    do
        status = table_next(transaction, TABLE_TOTALS, &position, &(Slice){0});
    while (status == ONCECACHE_OK &&
           (position.size >= NAMESPACE_SIZE || memchr(position.bytes, 0, position.size)));
    if (status != ONCECACHE_OK)
        return status;
    *space = (Namespace){{0}};
    memcpy(space->name, position.bytes, position.size);
    return totals_get(transaction, space, totals);
}

Status totals_sum(Transaction *transaction, Totals *sum) {
    Namespace space = {{0}};
    Totals totals;
    Status status;

    *sum = (Totals){0};
    while ((status = totals_next(transaction, &space, &totals)) == ONCECACHE_OK)
        totals_change(sum, (Totals){0}, totals);
    return status;
}

Status gdsf_clock_raise(Transaction *transaction, const Namespace *space, Priority priority) {
    Totals totals;
    Priority clock;

    if (space) {
        TRY(totals_get(transaction, space, &totals));
        totals.clock = MAX(totals.clock, priority);
        return totals_put(transaction, space, &totals);
    }
    TRY(table_get_numbers(transaction, TABLE_META, clock_key, &clock, 1));
    return table_put_numbers(transaction, TABLE_META, clock_key, &(Priority){MAX(clock, priority)},
                             1);
}

/* ---- The eviction index ---- */

static Position eviction_key_pack(const EvictionKey *victim) {
    PackedEvictionKey order = {(uint8_t)victim->kind, htobe64(victim->priority),
                               htobe64(victim->serial)};
    size_t prefix = prefix_size(&victim->address.space);
    Position position = {.size = prefix + sizeof order};

    memcpy(position.bytes, victim->address.space.name, prefix);
    memcpy(position.bytes + prefix, &order, sizeof order);
    return position;
}

/* False if the row has no index key of that kind. */
static bool eviction_key_of(EvictionKey *victim, VictimKind kind, const Address *address,
                            const UsageRow *row) {
    *victim = (EvictionKey){*address, kind, kind == VICTIM_ENTRY ? row->priority : 0, row->serial};
    return !row->pinned && (kind == VICTIM_ENTRY || row->attached_bytes > 0);
}

bool eviction_key_matches(const EvictionKey *victim, const UsageRow *row) {
    EvictionKey own;
    return eviction_key_of(&own, victim->kind, &victim->address, row) &&
           own.priority == victim->priority && own.serial == victim->serial;
}

Status eviction_index_delete(Transaction *transaction, const EvictionKey *victim) {
    Position position = eviction_key_pack(victim);
    return table_delete_found(transaction, TABLE_EVICTION_INDEX, position_key(&position));
}

/* The keys that a usage row has in the index: at most one of each kind. */
typedef struct IndexKeys {
    Position items[VICTIM_ENTRY + 1];
    size_t count;
} IndexKeys;

/* None for a NULL row. */
static IndexKeys index_keys_of(const Address *address, const UsageRow *row) {
    IndexKeys keys = {.count = 0};
    EvictionKey victim;
    for (VictimKind kind = VICTIM_ATTACHMENTS; row && kind <= VICTIM_ENTRY; kind++)
        if (eviction_key_of(&victim, kind, address, row))
            keys.items[keys.count++] = eviction_key_pack(&victim);
    return keys;
}

Status eviction_index_check(Transaction *transaction, const Address *address, const UsageRow *row) {
    IndexKeys keys = index_keys_of(address, row);
    for (size_t i = 0; i < keys.count; i++) {
        Slice digest;
        TRY(table_get(transaction, TABLE_EVICTION_INDEX, position_key(&keys.items[i]), &digest));
        if (digest.size != DIGEST_SIZE || memcmp(digest.data, address->digest, DIGEST_SIZE) != 0)
            return ONCECACHE_MISS;
    }
    return ONCECACHE_OK;
}

static Status eviction_index_lowest_in(Transaction *transaction, const Namespace *space,
                                       uint64_t protected_from, EvictionKey *victim) {
    size_t prefix = prefix_size(space);
    Position position = {.size = prefix};
    PackedEvictionKey order;
    Slice digest;
    Status status;

    memcpy(position.bytes, space->name, prefix);
    while ((status = table_next(transaction, TABLE_EVICTION_INDEX, &position, &digest)) ==
           ONCECACHE_OK) {
        if (position.size < prefix || memcmp(position.bytes, space->name, prefix) != 0)
            return ONCECACHE_MISS;
        memcpy(&order, position.bytes + prefix, sizeof order);
        if (position.size != prefix + sizeof order || digest.size != DIGEST_SIZE ||
            order.kind > VICTIM_ENTRY)
            continue;
        *victim =
            (EvictionKey){{*space}, order.kind, be64toh(order.priority), be64toh(order.serial)};
        memcpy(victim->address.digest, digest.data, DIGEST_SIZE);
        if (victim->kind == VICTIM_ATTACHMENTS || victim->serial < protected_from)
            break;
    }
    return status;
}

static bool eviction_key_is_below(const EvictionKey *left, const EvictionKey *right) {
    if (left->kind != right->kind)
        return left->kind < right->kind;
    return left->priority != right->priority ? left->priority < right->priority
                                             : left->serial < right->serial;
}

Status eviction_index_lowest(Transaction *transaction, const Namespace *only,
                             uint64_t protected_from, EvictionKey *victim) {
    Status found = ONCECACHE_MISS, status;
    Namespace space = {{0}};
    Totals totals;
    EvictionKey lowest;

    if (only)
        return eviction_index_lowest_in(transaction, only, protected_from, victim);
    while ((status = totals_next(transaction, &space, &totals)) == ONCECACHE_OK) {
        status = eviction_index_lowest_in(transaction, &space, protected_from, &lowest);
        TRY(status);
        if (status == ONCECACHE_OK &&
            (found == ONCECACHE_MISS || eviction_key_is_below(&lowest, victim))) {
            *victim = lowest;
            found = ONCECACHE_OK;
        }
    }
    return status < 0 ? status : found;
}

/* ---- Usage rows ---- */

Status usage_get(Transaction *transaction, const Address *address, UsageRow *row) {
    Position key = address_key(address);
    uint64_t numbers[USAGE_ROW_NUMBERS];
    Status status =
        table_get_numbers(transaction, TABLE_USAGE, position_key(&key), numbers, USAGE_ROW_NUMBERS);

    memcpy(row, numbers, sizeof numbers);
    return status;
}

Status usage_change(Transaction *transaction, const Address *address, const UsageRow *old,
                    const UsageRow *row) {
    assert(old || row);
    Position key = address_key(address);
    uint64_t numbers[USAGE_ROW_NUMBERS];
    Totals totals;

    TRY(totals_get(transaction, &address->space, &totals));
    totals_change(&totals, usage_totals(old), usage_totals(row));
    IndexKeys removed = index_keys_of(address, old), added = index_keys_of(address, row);
    for (size_t i = 0; i < removed.count; i++)
        TRY(table_delete(transaction, TABLE_EVICTION_INDEX, position_key(&removed.items[i])));
    for (size_t i = 0; i < added.count; i++)
        TRY(table_put(transaction, TABLE_EVICTION_INDEX, position_key(&added.items[i]),
                      SLICE_OF(address->digest)));
    if (row) {
        memcpy(numbers, row, sizeof numbers);
        TRY(table_put_numbers(transaction, TABLE_USAGE, position_key(&key), numbers,
                              USAGE_ROW_NUMBERS));
    } else {
        TRY(table_delete(transaction, TABLE_USAGE, position_key(&key)));
    }
    TRY(totals_put(transaction, &address->space, &totals));
    return ONCECACHE_OK;
}

Status usage_update_priority(Transaction *transaction, const Namespace *space, UsageRow *row) {
    Totals totals;
    Priority clock;

    TRY(totals_get(transaction, space, &totals));
    TRY(table_get_numbers(transaction, TABLE_META, clock_key, &clock, 1));
    row->priority =
        gdsf_priority(MAX(clock, totals.clock), row->hits, row->compile_ns, row->base_bytes);
    return ONCECACHE_OK;
}

Status usage_add_hits(Transaction *transaction, const Address *address, uint64_t hits,
                      uint64_t at_ms) {
    UsageRow old;

    Status status = usage_get(transaction, address, &old);
    if (status != ONCECACHE_OK)
        return status;
    UsageRow row = old;
    row.hits += hits;
    row.used_ms = at_ms;
    TRY(usage_update_priority(transaction, &address->space, &row));
    return usage_change(transaction, address, &old, &row);
}
