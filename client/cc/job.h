/* One call of the wrapper, and the two halves of its work: finding the key, and the result. */
#pragma once

#include "client/cc/deps/depscan.h"

typedef struct Job {
    Arena *arena;
    oncecache_client *client;
    char **command;     /* as it was given */
    const char *folder; /* the working folder */
    Call call;
    Survey survey;
    Inputs named;    /* the response files and the source */
    Inputs surveyed; /* what the survey rests on */
} Job;

/* Fills in the survey: from a manifest that still holds, or anew. NO_DAEMON if there is no cache.
 */
Status job_survey(Job *job);

/*
 * Gives the exit status, after a hit or a compile. An error means that the compiler has not run,
 * and still has to.
 */
int job_deliver(Job *job);

/* Counts the latest error as the reason why the job is not cached. */
void job_count_uncached(const Job *job);
