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
bool tombstones_hold(const PendingTombstones *tombstones, ProtobufCBinaryData id);

/* The fleet's entry goes, whatever its id, unless it was published with `spared`. */
typedef struct Purge {
    bool any;
    char spared[WORD_MAX + 1]; /* empty spares none */
} Purge;

bool purge_spares(const Purge *purge, const Pb__Entry *entry);

typedef enum Wish {
    WISH_NONE,
    WISH_WAIT,   /* for another host's compile, if there is one */
    WISH_TAKE,   /* the lease, or else wait */
    WISH_KEEP,   /* a worker here compiles already: renew the lease, or take it if it is free */
    WISH_RESUME, /* the same, also from this daemon's former self */
    WISH_RELEASE,
} Wish;

/* The other host's lease that this one has been watching, on its own steady clock. */
typedef struct Sighting {
    bool any;
    EntryId token;
    uint64_t beat, since;
    unsigned turns; /* the holders that it has watched before this one */
} Sighting;

typedef struct Intent {
    bool wants_entry;
    const char *token; /* of `run --recompile` */
    Wish wish;
    Pb__Holder holder; /* us */
    /* How our lease ended, for a release. */
    unsigned deaths;
    const char *failure; /* or NULL */

    PendingTombstones tombstones;
    Purge purge;
    ProtobufCBinaryData broken; /* the id of an entry that could not be downloaded */
    const Pb__Record *offer;
} Intent;

typedef enum Outcome {
    OUTCOME_NOTHING,
    OUTCOME_FOUND, /* the slot's record is to be downloaded; after an offer, it came first */
    OUTCOME_HELD,
    OUTCOME_BUSY, /* another host compiles */
    OUTCOME_FAILED,
    OUTCOME_DIED,
    OUTCOME_STORED, /* the offer stands */
    OUTCOME_BURIED, /* the offer has a tombstone */
} Outcome;

/* `slot` borrows from the old slot, from the intent, and from the rest of this. */
typedef struct Decision {
    Outcome outcome;
    bool write, announce;
    const Pb__Record *dropped; /* whose blobs nobody needs after the write */
    Pb__Slot slot;
    Pb__Holder holder;
    Pb__Ending ending;
    Pb__Tombstone tombstones[TOMBSTONES_MAX], *tombstone_list[TOMBSTONES_MAX];
} Decision;

typedef struct Moment {
    uint64_t steady_ms, calendar_ms;
    uint64_t slot_age_ms; /* by the engine's clock */
} Moment;

void slot_decide(const Pb__Slot *old, const Intent *intent, Moment now, Sighting *sighting,
                 Decision *decision);
