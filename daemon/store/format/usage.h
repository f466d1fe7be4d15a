/*
 * The store's bookkeeping, in three tables: a usage row for each record, totals for each namespace,
 * and an eviction index that is sorted so that eviction never scans. usage_change() updates all
 * three in one transaction.
 *
 * These tables have no digests, as nothing in them reaches a worker. Damage can only evict the
 * wrong entry or miscount, and `oncecache verify --repair` fixes it.
 */
#pragma once

#include "daemon/cache/address.h"
#include "daemon/cache/gdsf.h"
#include "daemon/store/lmdb/database.h"

/*
 * An address as a table's key: the namespace, a NUL, the digest. A namespace's rows sort together.
 */
Position address_key(const Address *address);
bool address_from_key(Address *address, Slice key);

typedef struct UsageRow {
    uint64_t serial;
    uint64_t hits;
    uint64_t used_ms; /* its last hit, or its publish */
    Priority priority;
    uint64_t pinned;
    uint64_t compile_ns;
    uint64_t base_bytes; /* everything but the attachments */
    uint64_t attached_bytes;
} UsageRow;

static inline uint64_t usage_bytes(const UsageRow *row) {
    return row->base_bytes + row->attached_bytes;
}

typedef struct Totals {
    uint64_t entries, stored_bytes;
    uint64_t pinned_bytes, unpinned_attached_bytes; /* both are part of stored_bytes */
    Priority clock; /* the namespace's own GDSF clock, raised by evictions for its quota */
} Totals;

/* OK or MISS. */
Status usage_get(Transaction *transaction, const Address *address, UsageRow *row);

/* Replaces `old` with `row`, and updates the index and the totals. One of them may be NULL. */
Status usage_change(Transaction *transaction, const Address *address, const UsageRow *old,
                    const UsageRow *row);

/* Recalculates `row->priority` from the current GDSF clock. Writes nothing. */
Status usage_update_priority(Transaction *transaction, const Namespace *space, UsageRow *row);

/* Does nothing if the record has gone. */
Status usage_add_hits(Transaction *transaction, const Address *address, uint64_t hits,
                      uint64_t at_ms);

/* Adds up the namespace's usage rows. */
Status totals_count(Transaction *transaction, const Namespace *space, Totals *totals);
/*
 * Recounts if the row fails its checksum, since a wrong total could make a quota evict everything.
 */
Status totals_get(Transaction *transaction, const Namespace *space, Totals *totals);
/* The same, in a transaction of its own. */
Status totals_read(Database *database, const Namespace *space, Totals *totals);
Status totals_put(Transaction *transaction, const Namespace *space, const Totals *totals);
/* Moves `*space`, which starts empty, to the next namespace. OK or MISS. */
Status totals_next(Transaction *transaction, Namespace *space, Totals *totals);

/* The sum over all namespaces. */
Status totals_sum(Transaction *transaction, Totals *sum);

/* In the order of eviction. */
typedef enum VictimKind {
    VICTIM_ATTACHMENTS,
    VICTIM_ENTRY,
} VictimKind;

typedef struct EvictionKey {
    Address address;
    VictimKind kind;
    Priority priority; /* 0 for attachments, which are evicted by age */
    uint64_t serial;
} EvictionKey;

/*
 * Finds the next victim in `space`, or in any namespace if that is NULL. Skips entries whose serial
 * is `protected_from` or higher. OK or MISS.
 */
Status eviction_index_lowest(Transaction *transaction, const Namespace *space,
                             uint64_t protected_from, EvictionKey *victim);

/* Whether `victim` was made from this row. If not, it is left over from damage. */
bool eviction_key_matches(const EvictionKey *victim, const UsageRow *row);
Status eviction_index_delete(Transaction *transaction, const EvictionKey *victim);

/* Whether the index has every key that this row should have. OK or MISS. */
Status eviction_index_check(Transaction *transaction, const Address *address, const UsageRow *row);

/* Raises the GDSF clock of `space`, or of the store if that is NULL, to an evicted priority. */
Status gdsf_clock_raise(Transaction *transaction, const Namespace *space, Priority priority);
