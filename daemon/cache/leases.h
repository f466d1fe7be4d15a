/*
 * The lease table: who compiles each key, and who waits. It does no I/O: time is an argument, and
 * decisions leave through callbacks.
 *
 * The first request for a key gets its lease, and later ones queue. Then:
 *
 * - If the key is published, all waiters look again.
 * - If the holder's compile fails, all waiters pass.
 * - If the holder gives up or is revoked, the oldest waiter gets the lease.
 * - If the holder disconnects or stops renewing, the oldest waiter gets it too, but after
 *   LEASE_DEATHS_MAX such deaths in a row all waiters pass.
 *
 * A lease can have waiters and no holder: after a restart, while it is held back for its former
 * holder; and while it is blocked because another host compiles.
 */
#pragma once

#include "daemon/cache/address.h"

/* How long former waiters keep a key free for its holder, after a restart. */
#define LEASE_HOLD_BACK_MS 2000
/* A compile that kills its holders would otherwise kill every waiter, one after another. */
#define LEASE_DEATHS_MAX 2
/*
 * Runs with different tokens cannot use each other's entries. A fetch that has waited for this many
 * useless publishes waits no more, or such runs would all compile one after another.
 */
#define LEASE_TURNS_MAX 2

typedef struct Lease Lease;

typedef enum ClaimState {
    CLAIM_IDLE,
    CLAIM_WAITING,
    CLAIM_HOLDING,
} ClaimState;

/* One client's place in the table. The client owns it, and starts it zeroed. */
typedef struct Claim {
    ClaimState state;
    Lease *lease;
    uint64_t since;    /* when it began to hold, or to wait */
    uint64_t ttl;      /* as the holder was told; a reload does not change it */
    uint64_t deadline; /* when it stops waiting */
    struct Claim *prev, *next;
} Claim;

typedef enum LeaseVerdict {
    /* Each request gets exactly one of these, at once or later. */
    VERDICT_LEASE,
    VERDICT_PUBLISHED, /* the key has an entry now, so look again */
    VERDICT_NO_WAIT,
    VERDICT_DEADLINE,
    VERDICT_HOLDER_FAILED,
    VERDICT_HOLDERS_DIED,
    /* This answers no request: it tells a holder that it has lost its lease. */
    VERDICT_EXPIRED,
} LeaseVerdict;

/* May call into the table only on VERDICT_PUBLISHED, and only to request again for that claim. */
typedef void LeaseVerdictHandler(Claim *claim, LeaseVerdict verdict, const char *message);

typedef struct LeaseTable LeaseTable;

/* The key has no holder or waiter left. `failure` may be NULL. Must not change the table. */
typedef void LeaseEndHandler(LeaseTable *table, const Address *address, unsigned deaths,
                             const char *failure);

struct LeaseTable {
    Lease *leases;
    uint64_t ttl;
    uint64_t stalled; /* what leases_extend() was told since the last tick */
    LeaseVerdictHandler *on_verdict;
    LeaseEndHandler *on_end; /* or NULL */
};

/* For an idle claim that missed. With `hold_back`, a free key is first kept for its old holder. */
void leases_request(LeaseTable *table, Claim *claim, const Address *address, uint64_t now,
                    uint64_t deadline, bool hold_back);

/* Gives an idle claim the lease, with no verdict, unless another holds it. */
bool leases_resume(LeaseTable *table, Claim *claim, const Address *address, uint64_t now);

/* These do nothing unless the claim holds a lease. */
void leases_renew(Claim *claim, uint64_t now);
void leases_give_up(LeaseTable *table, Claim *claim, uint64_t now);
void leases_fail(LeaseTable *table, Claim *claim, const char *message);

/* The client has gone: a waiter leaves the queue, and a holder has died. */
void leases_drop(LeaseTable *table, Claim *claim, uint64_t now);

/* Takes the lease from its holder, with no verdict for it. The oldest waiter gets it. */
void leases_revoke(LeaseTable *table, const Address *address, uint64_t now);

/* Ends the key's lease, whoever holds it. */
void leases_published(LeaseTable *table, const Address *address);

/* Another host compiles: unless a worker here holds the lease, requests wait with no holder. */
void leases_block(LeaseTable *table, const Address *address);
/* Ends the block, and gives the lease to the oldest waiter. */
void leases_unblock(LeaseTable *table, const Address *address, uint64_t now);
/* Ends the block, and has all waiters pass: for `failure`, or for dead holders if that is NULL. */
void leases_pass_all(LeaseTable *table, const Address *address, const char *failure);

/* Applies deadlines and expiries. */
void leases_tick(LeaseTable *table, uint64_t now);

/*
 * Says that the daemon could not read renewals or publishes for that long, up to the next tick.
 * That time counts neither against a holder nor against a waiter's deadline.
 */
void leases_extend(LeaseTable *table, uint64_t interval);

/* The holder that a waiting claim waits for; NULL while the key is held back or blocked. */
const Claim *claim_awaited(const Claim *claim);

/* The key's holder and its oldest waiter; each may be NULL. False if there is no lease. */
bool leases_find(const LeaseTable *table, const Address *address, const Claim **holder,
                 const Claim **waiters);

/* The key of a claim that holds or waits. */
const Address *claim_address(const Claim *claim);
