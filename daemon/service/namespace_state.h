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
    Stats stats;
    unsigned sessions; /* its own, and those of the jobs within it */
    struct Job
        *outer; /* valid while it has sessions. "a.b" runs within "a", and counts there too */
    struct Trace *trace;       /* or NULL */
    struct Prefetch *prefetch; /* or NULL */
    UT_hash_handle hh;
} Job;

typedef struct NamespaceState {
    Namespace space;
    Stats stats;
    MissLog miss_log;
    Routines routines;
    bool changed; /* since its history was last written */
    size_t spans; /* of all its jobs' watches */
    Job *jobs;    /* oldest first */
    Lane lane;
    FleetSpace fleet_space; /* as of `resolved_at`, which is 0 at first */
    uint64_t resolved_at;
    bool resolving;
    UT_hash_handle hh;
} NamespaceState;

/* Each makes what it does not find. */
NamespaceState *namespaces_get(NamespaceState **namespaces, const Namespace *space);
Job *job_enter(NamespaceState *state, const char *name);
/* Accepts NULL. */
void job_leave(Job *job);

void namespaces_clear(NamespaceState **namespaces);

/* For what a user did by hand. */
void namespace_record_user_action(NamespaceState *state, const Address *address,
                                  Pb__Absence__Cause cause, uid_t uid);
/* `message` may be NULL. */
void namespace_record_absence(NamespaceState *state, const Address *address,
                              Pb__Absence__Cause cause, const char *message);
