/*
 * Who compiles and who waits. This is the whole rule book, and it does no I/O: time is an argument,
 * and decisions leave through a callback.
 */
#pragma once

#include "daemon/cache/address.h"

/* How long former waiters keep a key free for its holder, after a restart. */
#define LEASE_HOLD_BACK_MS 2000
/* A compile that kills its holders would otherwise kill every waiter, one after another. */
#define LEASE_DEATHS_MAX 2
/* Runs with different tokens cannot use each other's entries, and must not all compile in turn. */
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
    uint64_t since;    /* when it began to hold */
    uint64_t ttl;      /* as it was told then, whatever the setting has become */
    uint64_t deadline; /* when it stops waiting */
    struct Claim *prev, *next;
} Claim;

typedef enum LeaseVerdict {
    /* Each request gets exactly one of these, at once or later. */
    VERDICT_LEASE,
    VERDICT_PUBLISHED, /* look again */
    VERDICT_NO_WAIT,
    VERDICT_DEADLINE,
    VERDICT_HOLDER_FAILED,
    VERDICT_HOLDERS_DIED,
    /* News for a holder, which answers no request. */
    VERDICT_EXPIRED,
} LeaseVerdict;

/* May call the table only for VERDICT_PUBLISHED, and only to request again for that claim. */
typedef void LeaseVerdictHandler(Claim *claim, LeaseVerdict verdict, const char *message);

typedef struct LeaseTable LeaseTable;

/* Nobody holds or waits for the key any more. `failure` may be NULL. May only look at the table. */
typedef void LeaseEndHandler(LeaseTable *table, const Address *address, unsigned deaths,
                             const char *failure);

struct LeaseTable {
    Lease *leases;
    uint64_t ttl;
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

/* Another host compiles: unless a worker here does too, requests wait behind no holder. */
void leases_block(LeaseTable *table, const Address *address);
/* Each ends that: the oldest waiter gets the lease; or all pass, after a `failure` or else deaths.
 */
void leases_unblock(LeaseTable *table, const Address *address, uint64_t now);
void leases_pass_all(LeaseTable *table, const Address *address, const char *failure);

/* Applies deadlines and expiries. */
void leases_tick(LeaseTable *table, uint64_t now);

/* Extends every lease, for time in which renewals could not be heard. */
void leases_extend(LeaseTable *table, uint64_t interval);

/* Whom a waiting claim waits for; NULL while the key is held back. */
const Claim *claim_awaited(const Claim *claim);

/* The key's holder and its oldest waiter; each may be NULL. False if there is no lease. */
bool leases_find(const LeaseTable *table, const Address *address, const Claim **holder,
                 const Claim **waiters);

/* Of a claim that is not idle. */
const Address *claim_address(const Claim *claim);
