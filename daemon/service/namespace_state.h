/* What each namespace, and each recent job within it, has done. */
#pragma once

#include <uthash.h>

#include "daemon/cache/address.h"
#include "daemon/cache/miss_log.h"
#include "daemon/cache/routines.h"
#include "daemon/cache/stats.h"
#include "daemon/fleet/object_names.h"
#include "daemon/runtime/task.h"

typedef struct Job {
    char name[WORD_MAX + 1];
    Tally tally;
    unsigned sessions; /* its own, and those of the jobs within it */
    struct Job
        *outer; /* valid while it has sessions. "a.b" runs within "a", and counts there too */
    struct Watch *watch;         /* or NULL */
    struct Foresight *foresight; /* or NULL */
    UT_hash_handle hh;
} Job;

typedef struct Account {
    Namespace space;
    Tally tally;
    Journal journal;
    Routines routines;
    bool changed; /* since its history was last written */
    size_t spans; /* of all its jobs' watches */
    Job *jobs;    /* oldest first */
    Lane lane;
    FleetSpace fleet_space; /* as of `located_at`, which is 0 at first */
    uint64_t located_at;
    bool locating;
    UT_hash_handle hh;
} Account;

/* Each makes what it does not find. */
Account *accounts_get(Account **accounts, const Namespace *space);
Job *job_enter(Account *account, const char *name);
/* Accepts NULL. */
void job_leave(Job *job);

void accounts_clear(Account **accounts);

/* For what a user did by hand. */
void account_note_deed(Account *account, const Address *address, Pb__Absence__Cause cause,
                       uid_t uid);
/* `message` may be NULL. */
void account_note_absence(Account *account, const Address *address, Pb__Absence__Cause cause,
                          const char *message);
