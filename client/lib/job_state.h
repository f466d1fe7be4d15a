/*
 * What all the processes of one `oncecache run` know about their daemon, in memory that they share.
 * With it, a worker that starts during a stall waits as the others do, a frozen daemon costs the
 * job one wait, and `run` can count the compiles that no daemon heard of.
 */
#pragma once

#include <stdatomic.h>

#include "base/files.h"

#define JOB_STATE_VARIABLE "ONCECACHE_JOB_STATE"
#define JOB_NOTICES_VARIABLE "ONCECACHE_JOB_NOTICES"

typedef enum Liveness {
    DAEMON_UNKNOWN,   /* it has not answered yet */
    DAEMON_ANSWERING, /* it has answered, so silence is probably a stall that will end */
    DAEMON_SILENT,    /* a process has given up on it, and none has heard from it since */
} Liveness;

/* What only a client can count, because the daemon does not see it. */
typedef enum ClientCounter {
    CLIENT_FALLBACKS,
    CLIENT_PUBLISHES_FAILED,
    CLIENT_COUNTER_COUNT,
} ClientCounter;

typedef struct DaemonState {
    _Atomic Liveness liveness;
    atomic_uint unreported[CLIENT_COUNTER_COUNT]; /* for the next Hello */
    _Atomic uint64_t no_start_until;              /* after it would not start */
} DaemonState;

typedef struct JobState {
    DaemonState daemon;
    atomic_uint totals[CLIENT_COUNTER_COUNT]; /* whichever daemon the workers chose */
    /* These two say which daemon `daemon` is about, and are set before the job starts. */
    char socket[PATH_MAX];
    bool socket_is_default; /* a client that names no socket finds the same one */
} JobState;

/* The causes that a process of the job has printed, for oncecache_is_first_in_job(). */
typedef struct JobNotices {
    _Atomic uint64_t hashes[512];
} JobNotices;

/*
 * For `run`: makes the state and the notices, and names them in the environment. New processes can
 * find them for as long as this one lives.
 */
Status job_state_create(JobState **state);

/* The state that the environment names. NULL if there is none, or it is out of reach. */
JobState *job_state_open(void);

/* A state that only this process and its forked children have. NULL if there is no memory. */
JobState *job_state_new_private(void);

/* Accepts NULL. */
void job_state_close(JobState *state);

/* Like oncecache_is_first_in_job(), but a process outside a job remembers for itself. */
bool is_first_in_job_or_process(const char *cause);
