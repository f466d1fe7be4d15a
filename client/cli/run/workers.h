/*
 * The processes of a job that have loaded a framework, and whether each has its adapter. That comes
 * from the worker log (client/preload/worker_log.h), and for processes that cannot write to it,
 * from a look at /proc (worker_scan.h).
 */
#pragma once

#include <stdio.h>
#include <sys/types.h>

#include "base/text.h"
#include "base/vector.h"
#include "client/preload/worker_log.h"

/* The causes that only a look at /proc finds. */
#define CAUSE_CLEARED "cleared"
#define CAUSE_DISABLED "disabled"
#define CAUSE_UNREADABLE "unreadable"
#define CAUSE_PATH_UNRESTORED "path_unrestored"

/* A set of frameworks: bit N stands for frameworks[N]. */
typedef unsigned FrameworkSet;

#define COMMAND_SHOWN_MAX 400

typedef struct Worker {
    pid_t pid;
    FrameworkSet loaded, lost, active;
    bool reached;
    uint64_t changed_at;
    bool is_reported; /* set by whoever reports it, and cleared by news */
    char cause[32];   /* of `lost` */
    /* Each may be empty: the error of its adapter, and why it could not reach the daemon. */
    char failure[ERROR_MESSAGE_SIZE], unreachable[ERROR_MESSAGE_SIZE];
    char command[COMMAND_SHOWN_MAX];
} Worker;

typedef struct Workers {
    FILE *log; /* NULL if there is none */
    off_t read_to;
    bool is_nested; /* the log is an enclosing job's, which reports on this one too */
    bool scans;     /* look at /proc too, and keep the processes that have no problem */
    char job[WORD_MAX + 1];
    Vector list; /* of Worker */
} Workers;

/* Names the log in the environment. If it cannot be made, the job runs without one. */
void workers_begin(Workers *workers, const char *job, bool scans);
void workers_end_cleanup(Workers *workers);

/* Takes in the news. Gives the time until it should be called again. */
uint64_t workers_update(Workers *workers);

static inline Worker *workers_at(const Workers *workers, size_t index) {
    return index < workers->list.count ? (Worker *)workers->list.items + index : NULL;
}

/* Each gives NULL if there is no such process; the second, only if memory ran out. */
Worker *workers_find(const Workers *workers, pid_t pid);
Worker *workers_add(Workers *workers, pid_t pid, const char *command);

void worker_lose(Worker *worker, FrameworkSet set, const char *cause);

/* The frameworks that it runs without their adapter. */
static inline FrameworkSet worker_lost(const Worker *worker) {
    return worker->lost & ~worker->active;
}

/* False while a loss is so recent that the program may yet call oncecache.install(). */
bool worker_is_settled(const Worker *worker);

/* Why a process is without its adapter, and how to fix that. */
typedef struct Loss {
    const char *cause, *why, *advice;
    bool is_doubtful; /* the user chose it, or it is not known: no reason to fail a job */
} Loss;

const Loss *worker_loss(const Worker *worker);

typedef struct Phrase {
    char text[160];
} Phrase;

/* "jax and torch". */
Phrase frameworks_phrase(FrameworkSet set);
/* "pid 12 (python -I train.py)", without the program's folder, and cut short. */
Phrase worker_phrase(const Worker *worker);
