#include "daemon/service/namespace_state.h"

#include <stdio.h>

#include "base/clock.h"
#include "daemon/runtime/allocate.h"
#include "proto/message.h"

/* Jobs without a connection are kept, up to this many in all, for a `run` that must reconnect. */
#define JOBS_KEPT 256

Account *accounts_get(Account **accounts, const Namespace *space) {
    Account *account;

    HASH_FIND(hh, *accounts, space, sizeof *space, account);
    if (!account) {
        account = NEW(Account);
        account->space = *space;
        account->tally.since_ms = calendar_ms();
        HASH_ADD(hh, *accounts, space, sizeof account->space, account);
    }
    return account;
}

static void account_forget_jobs(Account *account, unsigned kept) {
    Job *job, *following;

    HASH_ITER (hh, account->jobs, job, following) {
        if (HASH_COUNT(account->jobs) <= kept)
            return;
        if (job->sessions > 0)
            continue;
        HASH_DELETE(hh, account->jobs, job);
        tally_reset(&job->tally, 0);
        free(job);
    }
}

static Job *account_job(Account *account, const char *name) {
    Job *job;

    HASH_FIND_STR(account->jobs, name, job);
    if (!job) {
        account_forget_jobs(account, JOBS_KEPT);
        job = NEW(Job);
        snprintf(job->name, sizeof job->name, "%s", name);
        HASH_ADD_STR(account->jobs, name, job);
    }
    return job;
}

Job *job_enter(Account *account, const char *name) {
    char prefix[WORD_MAX + 1];
    Job *job = NULL;

    for (size_t size = 1; size <= strlen(name); size++) {
        if (name[size] && name[size] != '.')
            continue;
        Job *outer = job;
        snprintf(prefix, sizeof prefix, "%.*s", (int)size, name);
        job = account_job(account, prefix);
        job->outer = outer;
        job->sessions++;
    }
    return job;
}

void job_leave(Job *job) {
    for (; job; job = job->outer)
        job->sessions--;
}

void accounts_clear(Account **accounts) {
    Account *account, *following;

    HASH_ITER (hh, *accounts, account, following) {
        HASH_DELETE(hh, *accounts, account);
        account_forget_jobs(account, 0);
        tally_reset(&account->tally, 0);
        journal_clear(&account->journal);
        routines_clear(&account->routines);
        free(account);
    }
}

void account_note_absence(Account *account, const Address *address, Pb__Absence__Cause cause,
                          const char *message) {
    Pb__Absence absence = PB__ABSENCE__INIT;

    absence.digest = bytes_view(address->digest, DIGEST_SIZE);
    absence.cause = cause;
    absence.at_ms = calendar_ms();
    if (message)
        absence.message = (char *)message;
    journal_note_absence(&account->journal, &absence);
    account->changed = true;
}

void account_note_deed(Account *account, const Address *address, Pb__Absence__Cause cause,
                       uid_t uid) {
    char who[32];

    snprintf(who, sizeof who, "uid %u", uid);
    account_note_absence(account, address, cause, who);
}
