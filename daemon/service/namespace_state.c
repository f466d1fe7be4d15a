#include "daemon/service/namespace_state.h"

#include <assert.h>
#include <stdio.h>

#include "base/clock.h"
#include "daemon/runtime/allocate.h"
#include "proto/message.h"

/*
 * A job outlives its last connection, so that a `run` that reconnects finds its counters. Beyond
 * this many jobs in a namespace, the oldest idle ones are forgotten.
 */
#define JOBS_KEPT 256

NamespaceState *namespaces_find(NamespaceState *namespaces, const Namespace *space) {
    NamespaceState *state;

    HASH_FIND(hh, namespaces, space, sizeof *space, state);
    return state;
}

NamespaceState *namespaces_get(NamespaceState **namespaces, const Namespace *space) {
    NamespaceState *state = namespaces_find(*namespaces, space);

    if (!state) {
        state = NEW(NamespaceState);
        state->space = *space;
        state->stats.since_ms = calendar_ms();
        HASH_ADD(hh, *namespaces, space, sizeof state->space, state);
    }
    return state;
}

static void jobs_forget_idle(NamespaceState *state, unsigned kept) {
    Job *job, *next;

    HASH_ITER (hh, state->jobs, job, next) {
        if (HASH_COUNT(state->jobs) <= kept)
            return;
        if (job->sessions > 0)
            continue;
        HASH_DELETE(hh, state->jobs, job);
        stats_reset(&job->stats, 0);
        assert(!job->trace && !job->prefetch);
        free(job);
    }
}

static Job *job_get(NamespaceState *state, const char *name) {
    Job *job;

    HASH_FIND_STR(state->jobs, name, job);
    if (!job) {
        jobs_forget_idle(state, JOBS_KEPT);
        job = NEW(Job);
        snprintf(job->name, sizeof job->name, "%s", name);
        HASH_ADD_STR(state->jobs, name, job);
    }
    return job;
}

Job *job_enter(NamespaceState *state, const char *name) {
    char prefix[WORD_MAX + 1];
    Job *job = NULL;

    for (size_t size = 1; size <= strlen(name); size++) {
        if (name[size] && name[size] != '.')
            continue;
        Job *outer = job;
        snprintf(prefix, sizeof prefix, "%.*s", (int)size, name);
        job = job_get(state, prefix);
        job->outer = outer;
        job->sessions++;
    }
    return job;
}

void job_leave(Job *job) {
    for (; job; job = job->outer) {
        assert(job->sessions > 0);
        job->sessions--;
    }
}

void namespaces_clear(NamespaceState **namespaces) {
    NamespaceState *state, *next;

    HASH_ITER (hh, *namespaces, state, next) {
        HASH_DELETE(hh, *namespaces, state);
        jobs_forget_idle(state, 0);
        assert(!state->jobs && state->spans == 0);
        stats_reset(&state->stats, 0);
        miss_log_clear(&state->miss_log);
        routines_clear(&state->routines);
        free(state);
    }
}

void namespace_count(NamespaceState *state, Counter counter, uint64_t amount) {
    state->stats.counters[counter] += amount;
    state->changed |= amount > 0;
}

void namespace_record_absence(NamespaceState *state, const Address *address,
                              Pb__Absence__Cause cause, const char *message) {
    Pb__Absence absence = PB__ABSENCE__INIT;

    absence.digest = bytes_view(address->digest, DIGEST_SIZE);
    absence.cause = cause;
    absence.at_ms = calendar_ms();
    if (message)
        absence.message = (char *)message;
    miss_log_record_absence(&state->miss_log, &absence);
    state->changed = true;
}

void namespace_record_user_action(NamespaceState *state, const Address *address,
                                  Pb__Absence__Cause cause, uid_t uid) {
    char who[32];

    snprintf(who, sizeof who, "uid %u", uid);
    namespace_record_absence(state, address, cause, who);
}
