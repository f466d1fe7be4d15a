/* One key's business with the fleet: what visit it needs next, and what to do with the answer. */
#pragma once

#include "daemon/fleet/slot_txn.h"
#include "daemon/service/session.h"

struct Errand {
    Address address;
    Errands *errands;
    Visit *visit; /* in flight */
    uint64_t due; /* of the next poll or renewal */
    bool stirred; /* the slot has changed since the last visit began */
    Asker *askers;
    char token[WORD_MAX + 1];

    /* Another host's lease. */
    bool blocks; /* this host's waiters are held back for it */
    uint64_t blocked_at, seen_at;
    Sighting sighting;
    Pb__Holder *holder;

    /* Ours. */
    EntryId lease;
    bool holds, resumes;
    bool ended; /* on this host, and the fleet has yet to hear */
    unsigned deaths;
    char *failure;

    /* What is owed. */
    bool owes, offers;
    Burials burials;
    Purge purge;
    Asker *witnesses; /* who wait until those two are delivered */
    EntryId offered;
    uint64_t owed_at;
    unsigned failures;

    UT_hash_handle hh;
};

Errand *errand_find(const Errands *errands, const Address *address);

/* Starts the visit that is due, if one is. Calls no asker, and does not change the lease table. */
void errand_advance(Errand *errand);

/* Lets all who wait for the fleet go on without it. */
void errand_go_local(Errand *errand, const char *answer);

/* Does so for askers whose visit has waited a whole timeout for a thread. */
void errand_mind_queue(Errand *errand);

/* Our lease is over on this host. */
void errand_end_lease(Errand *errand, unsigned deaths, const char *failure);

/* After `offers`, `burials` or `purge` has changed. */
void errand_recount(Errand *errand);
void errand_drop_debts(Errand *errand);

/* Whether the fleet has yet to hear of an entry that must go. */
static inline bool errand_buries(const Errand *errand) {
    return errand->burials.count > 0 || errand->purge.any;
}

bool errand_is_idle(const Errand *errand);
void errand_count(const Errand *errand, Counter counter, uint64_t amount);

/* Starts more of the uploads that wait for their turn. */
void errands_catch_up(Errands *errands);
