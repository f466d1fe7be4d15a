/* Decides which earlier entry a miss is compared with. */
#pragma once

#include "client/cli/explain/summary.h"
#include "client/lib/client.h"

/* A miss, and what is known of its run. */
typedef struct Subject {
    const Pb__Missed *missed;
    const Summary *summary;
    uint64_t run_began_ms;
} Subject;

typedef struct Candidate {
    const Pb__Listed *listed;
    const Summary *summary;
} Candidate;

typedef struct Distance {
    uint64_t members[5]; /* compared one by one, like a tuple. Smaller is nearer */
    uint64_t program_cost;
    bool arguments_differ, same_run;
} Distance;

/* Whether they are equal, but for the line at which torch resumed a function. */
bool names_are_alike(const char *left, const char *right);

/* Whether the miss's own run had compiled or loaded it. */
bool candidate_is_in_use(const Subject *subject, const Candidate *candidate);

/* Decides between the nearest entry that is in use and the nearest that is not. */
bool in_use_is_nearer(const Distance *in_use, const Distance *other);

/*
 * Whether the candidate is nearer than `best`, which may be NULL, and is not another program that
 * merely has the same name. If so, it sets `distance`.
 */
bool candidate_is_nearer(const Subject *subject, const Candidate *candidate, const Distance *best,
                         Distance *distance);
