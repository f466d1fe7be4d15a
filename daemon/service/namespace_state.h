/*
 * What the daemon keeps in memory for each namespace, and for each recent job in it. A namespace's
 * state is made on first use and lasts until the daemon stops, so pointers to it stay valid.
 */
#pragma once

#include <uthash.h>

#include "daemon/cache/address.h"
#include "daemon/cache/miss_log.h"
#include "daemon/cache/routines.h"
#include "daemon/cache/stats.h"
#include "daemon/cache/time_saved.h"
#include "daemon/runtime/task.h"

#define ANCESTORS_MAX 7

/* The ids of a process's parent, of its parent, and so on. */
typedef struct Ancestors {
    uint64_t ids[ANCESTORS_MAX];
    size_t count;
} Ancestors;

typedef struct EndedWorker {
    Ancestors ancestors;
    uint64_t at_ns; /* from when on its lead counts for later workers */
} EndedWorker;

/* The processes of one `oncecache run`, or any that name the same job in their Hello. */
typedef struct Job {
    char name[WORD_MAX + 1];
    Stats stats;
    JobLead lead;
    EndedWorker last_ended;
    unsigned sessions; /* and processes: its own, and those of the jobs nested in it */
    /* Job "a.b" is nested in job "a", and counts there too. Valid while `sessions` is not 0. */
    struct Job *outer;
    struct Trace *trace;       /* private to trace.c; or NULL */
    struct Prefetch *prefetch; /* private to prefetch.c; or NULL */
    UT_hash_handle hh;
} Job;

typedef struct NamespaceState {
    Namespace space;
    Stats stats;
    MissLog miss_log;
    Routines routines;
    bool changed;              /* since its stats file was last written */
    size_t spans;              /* in the traces of all its jobs */
    Job *jobs;                 /* oldest first */
    struct Process *processes; /* these two are private to processes.c */
    struct Launcher *launchers;
    Lane lane;
    UT_hash_handle hh;
} NamespaceState;

/* NULL if the namespace has no entries and no history, and no client has entered it. */
NamespaceState *namespaces_find(NamespaceState *namespaces, const Namespace *space);
/* Finds the state, or makes it. */
NamespaceState *namespaces_get(NamespaceState **namespaces, const Namespace *space);
/* Adds a session to the job and to those around it, making them if need be. NULL for no name. */
Job *job_enter(NamespaceState *state, const char *name);
/* Accepts NULL. */
void job_leave(Job *job);

void namespaces_clear(NamespaceState **namespaces);

void namespace_count(NamespaceState *state, Counter counter, uint64_t amount);

/* Records why a key has no entry, for `oncecache explain`. `message` may be NULL. */
void namespace_record_absence(NamespaceState *state, const Address *address,
                              Pb__Absence__Cause cause, const char *message);
/* The same, where the cause is a command that this user ran. */
void namespace_record_user_action(NamespaceState *state, const Address *address,
                                  Pb__Absence__Cause cause, uid_t uid);
