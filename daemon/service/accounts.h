/* What each namespace, and each recent job within it, has done. */
#pragma once

#include <uthash.h>

#include "daemon/base/task.h"
#include "daemon/cache/address.h"
#include "daemon/cache/journal.h"
#include "daemon/cache/tally.h"

typedef struct Job {
    char name[WORD_MAX + 1];
    Tally tally;
    unsigned sessions;
    struct Watch *watch; /* or NULL */
    UT_hash_handle hh;
} Job;

typedef struct Account {
    Namespace space;
    Tally tally;
    Journal journal;
    bool changed; /* since its history was last written */
    size_t spans; /* of all its jobs' watches */
    Job *jobs;    /* oldest first */
    Lane lane;
    UT_hash_handle hh;
} Account;

/* Each makes what it does not find. */
Account *accounts_get(Account **accounts, const Namespace *space);
Job *account_job(Account *account, const char *name);

void accounts_clear(Account **accounts);

/* `message` may be NULL. */
void account_note_absence(Account *account, const Address *address, Pb__Absence__Cause cause,
                          const char *message);
