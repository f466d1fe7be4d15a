/*
 * The store's bookkeeping: a line for each record, totals for each namespace, and the ranks that
 * keep eviction from ever scanning. It has no digests, as nothing in it reaches a worker: damage
 * here can only evict the wrong entry or miscount, and `oncecache verify --repair` mends it.
 */
#pragma once

#include "daemon/cache/address.h"
#include "daemon/cache/gdsf.h"
#include "daemon/store/lmdb/database.h"

/* The namespace, its terminator, and the key: so a namespace's rows sort together. */
typedef struct AddressKey {
    uint8_t bytes[sizeof(Address)];
    size_t size;
} AddressKey;

AddressKey address_key(const Address *address);
bool address_from_key(Address *address, Slice key);

static inline Slice address_slice(const AddressKey *key) {
    return (Slice){key->bytes, key->size};
}

typedef struct UsageRow {
    uint64_t serial;
    uint64_t hits;
    uint64_t used_ms; /* its last hit, or its publish */
    Priority priority;
    uint64_t pinned;
    uint64_t compile_ns;
    uint64_t base_bytes; /* what leaves only with the entry */
    uint64_t attached_bytes;
} UsageRow;

static inline uint64_t usage_bytes(const UsageRow *row) {
    return row->base_bytes + row->attached_bytes;
}

typedef struct Totals {
    uint64_t entries, stored_bytes;
    uint64_t pinned_bytes,
        unpinned_attached_bytes; /* of those: pinned, and attachments that are not */
    Priority clock;              /* raised by what its quota evicts */
} Totals;

/* OK or MISS. */
Status usage_get(Transaction *transaction, const Address *address, UsageRow *row);

/* Replaces `old` with `line`, with their ranks and totals. Either may be NULL. */
Status usage_change(Transaction *transaction, const Address *address, const UsageRow *old,
                    const UsageRow *row);

/* Sets the line's worth as of now. */
Status usage_update_priority(Transaction *transaction, const Namespace *space, UsageRow *row);

/* Does nothing if the record has gone. */
Status usage_add_hits(Transaction *transaction, const Address *address, uint64_t hits,
                      uint64_t at_ms);

/* Adds up the namespace's lines. */
Status totals_count(Transaction *transaction, const Namespace *space, Totals *totals);
/* Counts anew if the row is damaged, as a quota would evict all that there is for it. */
Status totals_get(Transaction *transaction, const Namespace *space, Totals *totals);
Status totals_put(Transaction *transaction, const Namespace *space, const Totals *totals);
/* Moves `*space`, which starts empty, to the next namespace. OK or MISS. */
Status totals_next(Transaction *transaction, Namespace *space, Totals *totals);

/* Of all namespaces. */
Status totals_sum(Transaction *transaction, Totals *sum);

/* In the order of eviction. */
typedef enum VictimKind {
    VICTIM_ATTACHMENTS,
    VICTIM_ENTRY,
} VictimKind;

typedef struct EvictionKey {
    Address address;
    VictimKind kind;
    Priority priority; /* 0 for attachments, which go by age */
    uint64_t serial;
} EvictionKey;

/* Finds what is to go first, in `space` or anywhere if that is NULL. Entries from the serial
 * `spared` on are passed over. OK or MISS. */
Status eviction_index_lowest(Transaction *transaction, const Namespace *space,
                             uint64_t protected_from, EvictionKey *victim);

/* Whether the line is the one that the rank was made from. */
bool eviction_key_matches(const EvictionKey *victim, const UsageRow *row);
Status eviction_index_delete(Transaction *transaction, const EvictionKey *victim);

/* Whether all ranks of the line are there. OK or MISS. */
Status eviction_index_check(Transaction *transaction, const Address *address, const UsageRow *row);

/* Notes that something of this worth was evicted from `space`, or if that is NULL the store. */
Status gdsf_clock_raise(Transaction *transaction, const Namespace *space, Priority priority);
