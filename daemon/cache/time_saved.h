/*
 * The estimate of how much sooner a job ends because of the cache.
 *
 * Each process has a *lead*: how far it is ahead of where it would be without a cache. A hit adds
 * its compile time, and loading, waiting, making keys and publishing subtract theirs. Leads of
 * things that ran one after another add up, and of things that ran at the same time only the
 * greatest counts. That holds for a worker's threads, its helper processes, and a job's workers.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define LEAD_HISTORY_MAX 64

typedef struct Lead {
    uint64_t at_ns;
    int64_t ns;
} Lead;

/* A lead over time. When it is full, it forgets the smallest change. */
typedef struct LeadHistory {
    Lead changes[LEAD_HISTORY_MAX];
    size_t count;
} LeadHistory;

Lead lead_latest(const LeadHistory *history);
int64_t lead_at(const LeadHistory *history, uint64_t at_ns);

/*
 * Records that a process has gained `gain_ns`, or lost it, by something that lasted from `since_ns`
 * to `until_ns`. What it gained otherwise in that time is taken to be part of the same gain.
 */
void lead_advance(LeadHistory *history, uint64_t since_ns, uint64_t until_ns, int64_t gain_ns);

typedef struct JobLead {
    Lead now;          /* with the workers that are running */
    uint64_t slowest;  /* the start of the worker that would be ready last without a cache */
    LeadHistory ended; /* of those that have ended, which later ones start from */
} JobLead;

/* A worker that started at `start_ns` has that lead. Returns by how much the job's has changed. */
int64_t job_lead_update(JobLead *job, uint64_t start_ns, Lead worker);
void job_lead_end_worker(JobLead *job, uint64_t start_ns, Lead worker);
