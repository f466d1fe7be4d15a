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

typedef struct Line {
    uint64_t serial;
    uint64_t hits;
    uint64_t used_ms; /* its last hit, or its publish */
    Priority worth;
    uint64_t pinned;
    uint64_t compile_ns;
    uint64_t kept_bytes; /* what leaves only with the entry */
    uint64_t attached_bytes;
} Line;

static inline uint64_t line_bytes(const Line *line) {
    return line->kept_bytes + line->attached_bytes;
}

typedef struct Totals {
    uint64_t entries, stored_bytes;
    uint64_t pinned_bytes, loose_bytes; /* of those: pinned, and attachments that are not */
    Priority floor;                     /* raised by what its quota evicts */
} Totals;

/* OK or MISS. */
Status ledger_get(Transaction *transaction, const Address *address, Line *line);

/* Replaces `old` with `line`, with their ranks and totals. Either may be NULL. */
Status ledger_change(Transaction *transaction, const Address *address, const Line *old,
                     const Line *line);

/* Sets the line's worth as of now. */
Status ledger_appraise(Transaction *transaction, const Namespace *space, Line *line);

/* Does nothing if the record has gone. */
Status ledger_add_hits(Transaction *transaction, const Address *address, uint64_t hits,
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
typedef enum RankKind {
    RANK_ATTACHMENTS,
    RANK_ENTRY,
} RankKind;

typedef struct Rank {
    Address address;
    RankKind kind;
    Priority worth; /* 0 for attachments, which go by age */
    uint64_t serial;
} Rank;

/* Finds what is to go first, in `space` or anywhere if that is NULL. Entries from the serial
 * `spared` on are passed over. OK or MISS. */
Status rank_lowest(Transaction *transaction, const Namespace *space, uint64_t spared, Rank *rank);

/* Whether the line is the one that the rank was made from. */
bool rank_matches(const Rank *rank, const Line *line);
Status rank_delete(Transaction *transaction, const Rank *rank);

/* Whether all ranks of the line are there. OK or MISS. */
Status ranks_check(Transaction *transaction, const Address *address, const Line *line);

/* Notes that something of this worth was evicted from `space`, or if that is NULL the store. */
Status floor_raise(Transaction *transaction, const Namespace *space, Priority worth);
