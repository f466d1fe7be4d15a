/*
 * Brings a run of entries into memory, from the disk or the fleet, several at a time. It takes no
 * lease, waits for no compile and counts no hit.
 */
#pragma once

#include "daemon/service/session.h"

typedef struct Convoy Convoy;

/* One key's way in. */
typedef struct Haul {
    /* From next(). */
    size_t number;
    Address address;
    bool stays_local;

    /* Why no entry came, if none did. */
    const char *fleet_answer;
    bool ruled_out; /* by the token */
    bool declined;  /* by wants(), or by an error in reading it */

    Convoy *convoy;
    Waiter waiter;
    Asker asker;
} Haul;

typedef struct ConvoyRules {
    size_t width; /* hauls at a time */
    /* Fills in the number and the digest. False if there is no more to bring for now. */
    bool (*next)(Convoy *convoy, Haul *haul);
    /* Whether to read an entry that is there. NULL wants all. */
    bool (*wants)(Convoy *convoy, const Entry *entry);
    /* With the entry and its required parts, or NULL. */
    void (*arrived)(Convoy *convoy, const Haul *haul, Entry *entry);
    /* Nothing is on its way, and next() has no more. May free the convoy. */
    void (*idle)(Convoy *convoy);
} ConvoyRules;

struct Convoy {
    const ConvoyRules *rules;
    Service *service;
    Account *account;
    const char *token;
    size_t running;
    bool advancing;
};

/* Starts it, or has it go on now that next() may have more. */
void convoy_advance(Convoy *convoy);
