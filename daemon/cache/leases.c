#include "daemon/cache/leases.h"

#include <assert.h>
#include <uthash.h>
#include <utlist.h>

#include "base/clock.h"
#include "daemon/runtime/allocate.h"

/*
 * Exists while it has a holder or a waiter. A blocked one with neither lasts until the next tick.
 */
struct Lease {
    Address address;
    Claim *holder;    /* NULL while held back or blocked */
    uint64_t expires; /* the end of the holder's time, or of the holding back */
    Claim *waiters;   /* oldest first */
    unsigned deaths;  /* holders that have died in a row */
    UT_hash_handle hh;
};

static Lease *lease_find(const LeaseTable *table, const Address *address) {
    Lease *lease;
    HASH_FIND(hh, table->leases, address, sizeof *address, lease);
    return lease;
}

static Lease *lease_new(LeaseTable *table, const Address *address) {
    Lease *lease = NEW(Lease);

    assert(!lease_find(table, address));
    lease->address = *address;
    HASH_ADD(hh, table->leases, address, sizeof lease->address, lease);
    return lease;
}

static void claim_detach(Claim *claim) {
    assert(claim->state != CLAIM_IDLE);
    assert((claim->state == CLAIM_HOLDING) == (claim->lease->holder == claim));
    if (claim->state == CLAIM_WAITING)
        DL_DELETE(claim->lease->waiters, claim);
    else
        claim->lease->holder = NULL;
    *claim = (Claim){.state = CLAIM_IDLE};
}

static void lease_grant(const LeaseTable *table, Lease *lease, Claim *claim, uint64_t now) {
    assert(!lease->holder && claim->state == CLAIM_IDLE);
    *claim = (Claim){.state = CLAIM_HOLDING, .lease = lease, .since = now, .ttl = table->ttl};
    lease->holder = claim;
    lease->expires = now + table->ttl;
}

/* Removes the lease before any verdict, so that a waiter that requests again starts a new one. */
static void lease_end(LeaseTable *table, Lease *lease, LeaseVerdict verdict, const char *message) {
    HASH_DELETE(hh, table->leases, lease);
    if (lease->holder)
        claim_detach(lease->holder);
    if (table->on_end)
        table->on_end(table, &lease->address, lease->deaths, message);
    for (Claim *waiter; (waiter = lease->waiters);) {
        claim_detach(waiter);
        table->on_verdict(waiter, verdict, message);
    }
    free(lease);
}

/* Gives the lease to the oldest waiter, or ends it if there is none or too many holders died. */
static void lease_hand_over(LeaseTable *table, Lease *lease, uint64_t now) {
    Claim *oldest = lease->waiters;

    if (!oldest || lease->deaths >= LEASE_DEATHS_MAX) {
        lease_end(table, lease, VERDICT_HOLDERS_DIED, NULL);
        return;
    }
    if (lease->holder)
        claim_detach(lease->holder);
    claim_detach(oldest);
    lease_grant(table, lease, oldest, now);
    table->on_verdict(oldest, VERDICT_LEASE, NULL);
}

void leases_request(LeaseTable *table, Claim *claim, const Address *address, uint64_t now,
                    uint64_t deadline, bool hold_back) {
    Lease *lease = lease_find(table, address);
    bool can_wait = deadline > now;

    assert(claim->state == CLAIM_IDLE);
    if (lease && !can_wait) {
        table->on_verdict(claim, VERDICT_NO_WAIT, NULL);
        return;
    }
    if (!lease && !(hold_back && can_wait)) {
        lease_grant(table, lease_new(table, address), claim, now);
        table->on_verdict(claim, VERDICT_LEASE, NULL);
        return;
    }
    if (!lease) {
        lease = lease_new(table, address);
        lease->expires = now + LEASE_HOLD_BACK_MS;
    }
    *claim = (Claim){.state = CLAIM_WAITING, .lease = lease, .since = now, .deadline = deadline};
    DL_APPEND(lease->waiters, claim);
}

bool leases_resume(LeaseTable *table, Claim *claim, const Address *address, uint64_t now) {
    Lease *lease = lease_find(table, address);

    if (lease && lease->holder)
        return false;
    lease_grant(table, lease ? lease : lease_new(table, address), claim, now);
    return true;
}

void leases_renew(Claim *claim, uint64_t now) {
    if (claim->state == CLAIM_HOLDING)
        claim->lease->expires = now + claim->ttl;
}

void leases_give_up(LeaseTable *table, Claim *claim, uint64_t now) {
    if (claim->state != CLAIM_HOLDING)
        return;
    claim->lease->deaths = 0;
    lease_hand_over(table, claim->lease, now);
}

void leases_fail(LeaseTable *table, Claim *claim, const char *message) {
    if (claim->state == CLAIM_HOLDING)
        lease_end(table, claim->lease, VERDICT_HOLDER_FAILED, message);
}

void leases_drop(LeaseTable *table, Claim *claim, uint64_t now) {
    Lease *lease = claim->lease;

    if (claim->state == CLAIM_IDLE)
        return;
    bool held = claim->state == CLAIM_HOLDING;
    lease->deaths += held;
    claim_detach(claim);
    if (held || (!lease->holder && !lease->waiters))
        lease_hand_over(table, lease, now);
}

void leases_revoke(LeaseTable *table, const Address *address, uint64_t now) {
    Lease *lease = lease_find(table, address);

    if (!lease)
        return;
    lease->deaths = 0;
    lease_hand_over(table, lease, now);
}

void leases_published(LeaseTable *table, const Address *address) {
    Lease *lease = lease_find(table, address);

    if (lease)
        lease_end(table, lease, VERDICT_PUBLISHED, NULL);
}

void leases_block(LeaseTable *table, const Address *address) {
    Lease *lease = lease_find(table, address);

    if (!lease || !lease->holder)
        (lease ? lease : lease_new(table, address))->expires = UINT64_MAX;
}

void leases_unblock(LeaseTable *table, const Address *address, uint64_t now) {
    Lease *lease = lease_find(table, address);

    if (lease && !lease->holder)
        lease_hand_over(table, lease, now);
}

void leases_pass_all(LeaseTable *table, const Address *address, const char *failure) {
    Lease *lease = lease_find(table, address);

    if (lease && !lease->holder)
        lease_end(table, lease, failure ? VERDICT_HOLDER_FAILED : VERDICT_HOLDERS_DIED, failure);
}

static void lease_tick(LeaseTable *table, Lease *lease, uint64_t now) {
    Claim *holder = lease->holder, *waiter, *next;

    lease->expires = time_after(lease->expires, table->stalled);
    DL_FOREACH_SAFE (lease->waiters, waiter, next) {
        /* A waiter that came after the stall has lost no time. */
        waiter->deadline = time_after(waiter->deadline, MIN(table->stalled, now - waiter->since));
        if (waiter->deadline <= now) {
            claim_detach(waiter);
            table->on_verdict(waiter, VERDICT_DEADLINE, NULL);
        }
    }
    if (lease->expires > now && (holder || lease->waiters))
        return;
    if (holder) {
        lease->deaths++;
        claim_detach(holder);
        table->on_verdict(holder, VERDICT_EXPIRED, NULL);
    }
    lease_hand_over(table, lease, now);
}

void leases_tick(LeaseTable *table, uint64_t now) {
    Lease *lease, *next;

    HASH_ITER (hh, table->leases, lease, next)
        lease_tick(table, lease, now);
    table->stalled = 0;
}

void leases_extend(LeaseTable *table, uint64_t interval) {
    table->stalled += interval;
}

const Claim *claim_awaited(const Claim *claim) {
    assert(claim->state == CLAIM_WAITING);
    return claim->lease->holder;
}

bool leases_find(const LeaseTable *table, const Address *address, const Claim **holder,
                 const Claim **waiters) {
    const Lease *lease = lease_find(table, address);

    *holder = lease ? lease->holder : NULL;
    *waiters = lease ? lease->waiters : NULL;
    return lease != NULL;
}

const Address *claim_address(const Claim *claim) {
    assert(claim->state != CLAIM_IDLE);
    return &claim->lease->address;
}
