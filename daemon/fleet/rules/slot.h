/*
 * The rules of the lease table and of "first publish wins", across hosts. A host reads a key's
 * slot, works out here what it should become, and writes that on condition that nobody came
 * between. No I/O, and no clock is compared with another host's to decide about a lease.
 */
#pragma once

#include "daemon/cache/leases.h"
#include "fleet.pb-c.h"
#include "proto/bounds.h"

#define TOMBSTONES_MAX 16
/* Far longer than an upload stays pending, so hosts' clocks may differ by days. */
#define TOMBSTONE_MS (UINT64_C(7) * 24 * 3600 * 1000)

typedef struct EntryId {
    uint8_t bytes[ONCECACHE_ID_SIZE];
} EntryId;

/* Entries that were replaced or rejected here. */
typedef struct PendingTombstones {
    EntryId ids[TOMBSTONES_MAX];
    size_t count;
} PendingTombstones;

void tombstones_add(PendingTombstones *tombstones, const uint8_t id[ONCECACHE_ID_SIZE]);
bool tombstones_contain(const PendingTombstones *tombstones, ProtobufCBinaryData id);

/* The fleet's entry goes, whatever its id, unless it was published with `spared`. */
typedef struct Purge {
    bool active;
    char spared_token[WORD_MAX + 1]; /* empty spares none */
} Purge;

bool purge_spares(const Purge *purge, const Pb__Entry *entry);

typedef enum LeaseOp {
    LEASE_OP_NONE,
    LEASE_OP_WAIT,    /* for another host's compile, if there is one */
    LEASE_OP_ACQUIRE, /* the lease, or else wait */
    LEASE_OP_RENEW,  /* a worker here compiles already: renew the lease, or take it if it is free */
    LEASE_OP_RESUME, /* the same, also from this daemon's former self */
    LEASE_OP_RELEASE,
} LeaseOp;

/* The other host's lease that this one has been watching, on its own steady clock. */
typedef struct ObservedLease {
    bool valid;
    EntryId token;
    uint64_t beat, since;
    unsigned earlier_holders; /* the holders that it has watched before this one */
} ObservedLease;

typedef struct SlotRequest {
    bool wants_entry;
    const char *token; /* of `run --recompile` */
    LeaseOp lease_op;
    Pb__Holder holder; /* us */
    /* How our lease ended, for a release. */
    unsigned deaths;
    const char *failure; /* or NULL */

    PendingTombstones tombstones;
    Purge purge;
    ProtobufCBinaryData broken_id; /* the id of an entry that could not be downloaded */
    const Pb__Record *upload;
} SlotRequest;

typedef enum SlotOutcome {
    OUTCOME_NOTHING,
    OUTCOME_FOUND, /* the slot's record is to be downloaded; after an offer, it came first */
    OUTCOME_HELD,
    OUTCOME_BUSY, /* another host compiles */
    OUTCOME_FAILED,
    OUTCOME_DIED,
    OUTCOME_STORED,     /* the offer stands */
    OUTCOME_TOMBSTONED, /* the offer has a tombstone */
} SlotOutcome;

/* `slot` borrows from the old slot, from the intent, and from the rest of this. */
typedef struct SlotDecision {
    SlotOutcome outcome;
    bool write, announce;
    const Pb__Record *dropped; /* whose blobs nobody needs after the write */
    Pb__Slot slot;
    Pb__Holder holder;
    Pb__Ending ending;
    Pb__Tombstone tombstones[TOMBSTONES_MAX], *tombstone_list[TOMBSTONES_MAX];
} SlotDecision;

typedef struct Clocks {
    uint64_t steady_ms, calendar_ms;
    uint64_t slot_age_ms; /* by the engine's clock */
} Clocks;

void slot_decide(const Pb__Slot *old, const SlotRequest *request, Clocks now,
                 ObservedLease *observed, SlotDecision *decision);
