#include "daemon/store/usage.h"

#include <endian.h>

#define LINE_NUMBERS (sizeof(Line) / sizeof(uint64_t))
#define TOTALS_NUMBERS (sizeof(Totals) / sizeof(uint64_t))

static const Slice floor_key = {"floor", 5};

/* What follows the namespace and its terminator in a rank's key. The value is the entry's key. */
typedef struct __attribute__((packed)) RankOrder {
    uint8_t kind;
    uint64_t worth, serial;
} RankOrder;

static size_t prefix_size(const Namespace *space) {
    return strlen(space->name) + 1;
}

AddressKey address_key(const Address *address) {
    size_t prefix = prefix_size(&address->space);
    AddressKey key = {.size = prefix + DIGEST_SIZE};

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

/* Changes with any one number, and is 0 for a row that is not there. */
static uint64_t totals_check(const Totals *totals) {
    return totals->entries ^ totals->stored_bytes * 3 ^ totals->pinned_bytes * 5 ^
           totals->loose_bytes * 7 ^ totals->floor * 9;
}

static Totals line_totals(const Line *line) {
    if (!line)
        return (Totals){0};
    return (Totals){1, line_bytes(line), line->pinned ? line_bytes(line) : 0,
                    line->pinned ? 0 : line->attached_bytes};
}

static void total_change(uint64_t *total, uint64_t removed, uint64_t added) {
    *total = *total - MIN(*total, removed) + added;
}

static void totals_change(Totals *totals, Totals removed, Totals added) {
    total_change(&totals->entries, removed.entries, added.entries);
    total_change(&totals->stored_bytes, removed.stored_bytes, added.stored_bytes);
    total_change(&totals->pinned_bytes, removed.pinned_bytes, added.pinned_bytes);
    total_change(&totals->loose_bytes, removed.loose_bytes, added.loose_bytes);
}

Status totals_count(Transaction *transaction, const Namespace *space, Totals *totals) {
    Position position = {.size = prefix_size(space)};
    Address address;
    Status status;
    Line line;

    *totals = (Totals){0};
    memcpy(position.key, space->name, position.size);
    while ((status = table_next(transaction, TABLE_LEDGER, &position, &(Slice){0})) ==
               ONCECACHE_OK &&
           address_from_key(&address, position_key(&position)) &&
           namespace_equal(&address.space, space)) {
        TRY(ledger_get(transaction, &address, &line));
        totals_change(totals, (Totals){0}, line_totals(&line));
    }
    return status < 0 ? status : ONCECACHE_OK;
}

Status totals_get(Transaction *transaction, const Namespace *space, Totals *totals) {
    uint64_t row[1 + TOTALS_NUMBERS];

    TRY(table_get_numbers(transaction, TABLE_TOTALS, namespace_slice(space), row, COUNT_OF(row)));
    memcpy(totals, row + 1, sizeof *totals);
    return row[0] == totals_check(totals) ? ONCECACHE_OK : totals_count(transaction, space, totals);
}

Status totals_put(Transaction *transaction, const Namespace *space, const Totals *totals) {
    uint64_t row[1 + TOTALS_NUMBERS] = {totals_check(totals)};

    if (totals->entries == 0 && totals->stored_bytes == 0)
        return table_delete(transaction, TABLE_TOTALS, namespace_slice(space));
    memcpy(row + 1, totals, sizeof *totals);
    return table_put_numbers(transaction, TABLE_TOTALS, namespace_slice(space), row, COUNT_OF(row));
}

Status totals_next(Transaction *transaction, Namespace *space, Totals *totals) {
    Position position = {.size = strlen(space->name)};
    Status status;

    memcpy(position.key, space->name, position.size);
    do
        status = table_next(transaction, TABLE_TOTALS, &position, &(Slice){0});
    while (status == ONCECACHE_OK &&
           (position.size >= NAMESPACE_SIZE || memchr(position.key, 0, position.size)));
    if (status != ONCECACHE_OK)
        return status;
    *space = (Namespace){{0}};
    memcpy(space->name, position.key, position.size);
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

Status floor_raise(Transaction *transaction, const Namespace *space, Priority worth) {
    Totals totals;
    Priority floor;

    if (space) {
        TRY(totals_get(transaction, space, &totals));
        totals.floor = MAX(totals.floor, worth);
        return totals_put(transaction, space, &totals);
    }
    TRY(table_get_numbers(transaction, TABLE_META, floor_key, &floor, 1));
    return table_put_numbers(transaction, TABLE_META, floor_key, &(Priority){MAX(floor, worth)}, 1);
}

/* ---- Ranks ---- */

static Position rank_key(const Rank *rank) {
    RankOrder order = {(uint8_t)rank->kind, htobe64(rank->worth), htobe64(rank->serial)};
    size_t prefix = prefix_size(&rank->address.space);
    Position position = {.size = prefix + sizeof order};

    memcpy(position.key, rank->address.space.name, prefix);
    memcpy(position.key + prefix, &order, sizeof order);
    return position;
}

/* False if the line has no rank of that kind. */
static bool rank_of(Rank *rank, RankKind kind, const Address *address, const Line *line) {
    *rank = (Rank){*address, kind, kind == RANK_ENTRY ? line->worth : 0, line->serial};
    return !line->pinned && (kind == RANK_ENTRY || line->attached_bytes > 0);
}

bool rank_matches(const Rank *rank, const Line *line) {
    Rank own;
    return rank_of(&own, rank->kind, &rank->address, line) && own.worth == rank->worth &&
           own.serial == rank->serial;
}

Status rank_delete(Transaction *transaction, const Rank *rank) {
    Position position = rank_key(rank);
    return table_delete_found(transaction, TABLE_RANKS, position_key(&position));
}

typedef Status RankAction(Transaction *transaction, Slice key, const Address *address);

static Status rank_put(Transaction *transaction, Slice key, const Address *address) {
    return table_put(transaction, TABLE_RANKS, key, SLICE_OF(address->digest));
}

static Status rank_remove(Transaction *transaction, Slice key, const Address *address) {
    (void)address;
    TRY(table_delete(transaction, TABLE_RANKS, key));
    return ONCECACHE_OK;
}

static Status rank_find(Transaction *transaction, Slice key, const Address *address) {
    Slice digest;
    Status status = table_get(transaction, TABLE_RANKS, key, &digest);

    if (status == ONCECACHE_OK &&
        (digest.size != DIGEST_SIZE || memcmp(digest.data, address->digest, DIGEST_SIZE) != 0))
        return ONCECACHE_MISS;
    return status;
}

/* Stops at the first result that is not OK. */
static Status ranks_each(Transaction *transaction, const Address *address, const Line *line,
                         RankAction *action) {
    Status status = ONCECACHE_OK;
    Rank rank;

    for (RankKind kind = RANK_ATTACHMENTS; line && kind <= RANK_ENTRY && status == ONCECACHE_OK;
         kind++) {
        if (!rank_of(&rank, kind, address, line))
            continue;
        Position position = rank_key(&rank);
        status = action(transaction, position_key(&position), address);
    }
    return status;
}

Status ranks_check(Transaction *transaction, const Address *address, const Line *line) {
    return ranks_each(transaction, address, line, rank_find);
}

static Status rank_lowest_in(Transaction *transaction, const Namespace *space, uint64_t spared,
                             Rank *rank) {
    size_t prefix = prefix_size(space);
    Position position = {.size = prefix};
    RankOrder order;
    Slice digest;
    Status status;

    memcpy(position.key, space->name, prefix);
    while ((status = table_next(transaction, TABLE_RANKS, &position, &digest)) == ONCECACHE_OK) {
        if (position.size < prefix || memcmp(position.key, space->name, prefix) != 0)
            return ONCECACHE_MISS;
        memcpy(&order, position.key + prefix, sizeof order);
        if (position.size != prefix + sizeof order || digest.size != DIGEST_SIZE ||
            order.kind > RANK_ENTRY)
            continue;
        *rank = (Rank){{*space}, order.kind, be64toh(order.worth), be64toh(order.serial)};
        memcpy(rank->address.digest, digest.data, DIGEST_SIZE);
        if (rank->kind == RANK_ATTACHMENTS || rank->serial < spared)
            break;
    }
    return status;
}

static bool rank_is_below(const Rank *left, const Rank *right) {
    if (left->kind != right->kind)
        return left->kind < right->kind;
    return left->worth != right->worth ? left->worth < right->worth : left->serial < right->serial;
}

Status rank_lowest(Transaction *transaction, const Namespace *only, uint64_t spared, Rank *rank) {
    Status found = ONCECACHE_MISS, status;
    Namespace space = {{0}};
    Totals totals;
    Rank lowest;

    if (only)
        return rank_lowest_in(transaction, only, spared, rank);
    while ((status = totals_next(transaction, &space, &totals)) == ONCECACHE_OK) {
        status = rank_lowest_in(transaction, &space, spared, &lowest);
        TRY(status);
        if (status == ONCECACHE_OK && (found == ONCECACHE_MISS || rank_is_below(&lowest, rank))) {
            *rank = lowest;
            found = ONCECACHE_OK;
        }
    }
    return status < 0 ? status : found;
}

/* ---- Lines ---- */

Status ledger_get(Transaction *transaction, const Address *address, Line *line) {
    AddressKey key = address_key(address);
    uint64_t row[LINE_NUMBERS];
    Status status =
        table_get_numbers(transaction, TABLE_LEDGER, address_slice(&key), row, LINE_NUMBERS);

    memcpy(line, row, sizeof row);
    return status;
}

Status ledger_change(Transaction *transaction, const Address *address, const Line *old,
                     const Line *line) {
    AddressKey key = address_key(address);
    uint64_t row[LINE_NUMBERS];
    Totals totals;

    TRY(totals_get(transaction, &address->space, &totals));
    totals_change(&totals, line_totals(old), line_totals(line));
    TRY(ranks_each(transaction, address, old, rank_remove));
    TRY(ranks_each(transaction, address, line, rank_put));
    if (line) {
        memcpy(row, line, sizeof row);
        TRY(table_put_numbers(transaction, TABLE_LEDGER, address_slice(&key), row, LINE_NUMBERS));
    } else {
        TRY(table_delete(transaction, TABLE_LEDGER, address_slice(&key)));
    }
    TRY(totals_put(transaction, &address->space, &totals));
    return ONCECACHE_OK;
}

Status ledger_appraise(Transaction *transaction, const Namespace *space, Line *line) {
    Totals totals;
    Priority floor;

    TRY(totals_get(transaction, space, &totals));
    TRY(table_get_numbers(transaction, TABLE_META, floor_key, &floor, 1));
    line->worth =
        gdsf_priority(MAX(floor, totals.floor), line->hits, line->compile_ns, line->kept_bytes);
    return ONCECACHE_OK;
}

Status ledger_add_hits(Transaction *transaction, const Address *address, uint64_t hits,
                       uint64_t at_ms) {
    Line old;

    Status status = ledger_get(transaction, address, &old);
    if (status != ONCECACHE_OK)
        return status;
    Line line = old;
    line.hits += hits;
    line.used_ms = at_ms;
    TRY(ledger_appraise(transaction, &address->space, &line));
    return ledger_change(transaction, address, &old, &line);
}
