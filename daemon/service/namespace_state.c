#include "daemon/service/namespace_state.h"

#include <stdio.h>

#include "base/clock.h"
#include "daemon/runtime/allocate.h"
#include "proto/message.h"

/* Jobs without a connection are kept, up to this many in all, for a `run` that must reconnect. */
#define JOBS_KEPT 256

NamespaceState *namespace_states_get(NamespaceState **space_states, const Namespace *space) {
    NamespaceState *space_state;

    HASH_FIND(hh, *space_states, space, sizeof *space, space_state);
    if (!space_state) {
        space_state = NEW(NamespaceState);
        space_state->space = *space;
        space_state->stats.since_ms = calendar_ms();
        HASH_ADD(hh, *space_states, space, sizeof space_state->space, space_state);
    }
    return space_state;
}

static void jobs_forget_idle(NamespaceState *space_state, unsigned kept) {
    Job *job, *next;

    HASH_ITER (hh, space_state->jobs, job, next) {
        if (HASH_COUNT(space_state->jobs) <= kept)
            return;
        if (job->sessions > 0)
            continue;
        HASH_DELETE(hh, space_state->jobs, job);
        stats_reset(&job->stats, 0);
        free(job);
    }
}

static Job *job_get(NamespaceState *space_state, const char *name) {
    Job *job;

    HASH_FIND_STR(space_state->jobs, name, job);
    if (!job) {
        jobs_forget_idle(space_state, JOBS_KEPT);
        job = NEW(Job);
        snprintf(job->name, sizeof job->name, "%s", name);
        HASH_ADD_STR(space_state->jobs, name, job);
    }
    return job;
}

Job *job_enter(NamespaceState *space_state, const char *name) {
    char prefix[WORD_MAX + 1];
    Job *job = NULL;

    for (size_t size = 1; size <= strlen(name); size++) {
        if (name[size] && name[size] != '.')
            continue;
        Job *outer = job;
        snprintf(prefix, sizeof prefix, "%.*s", (int)size, name);
        job = job_get(space_state, prefix);
        job->outer = outer;
        job->sessions++;
    }
    return job;
}

void job_leave(Job *job) {
    for (; job; job = job->outer)
        job->sessions--;
}

void namespace_states_clear(NamespaceState **space_states) {
    NamespaceState *space_state, *next;

    HASH_ITER (hh, *space_states, space_state, next) {
        HASH_DELETE(hh, *space_states, space_state);
        jobs_forget_idle(space_state, 0);
        stats_reset(&space_state->stats, 0);
        miss_log_clear(&space_state->miss_log);
        routines_clear(&space_state->routines);
        free(space_state);
    }
}

void namespace_record_absence(NamespaceState *space_state, const Address *address,
                              Pb__Absence__Cause cause, const char *message) {
    Pb__Absence absence = PB__ABSENCE__INIT;

    absence.digest = bytes_view(address->digest, DIGEST_SIZE);
    absence.cause = cause;
    absence.at_ms = calendar_ms();
    if (message)
        absence.message = (char *)message;
    miss_log_record_absence(&space_state->miss_log, &absence);
    space_state->changed = true;
}

void namespace_record_user_action(NamespaceState *space_state, const Address *address,
                                  Pb__Absence__Cause cause, uid_t uid) {
    char who[32];

    snprintf(who, sizeof who, "uid %u", uid);
    namespace_record_absence(space_state, address, cause, who);
}
