/*
 * Carries each namespace's counters, journal and routines over a restart, in a file beside the
 * store. A user's own daemon stops when it is idle, and "why did it recompile?" is often asked the
 * next morning. Nothing here reaches a worker, so a file that is lost or damaged costs only the
 * answer.
 */
#pragma once

#include "daemon/config/settings.h"
#include "daemon/service/namespace_state.h"

typedef struct History {
    Account **accounts;
    const Settings *settings;
    uv_timer_t timer;
    unsigned writing;
} History;

/* Reads the files into accounts, and from then on writes those that change once a minute. */
void history_open(History *history, uv_loop_t *loop, const Settings *settings, Account **accounts);
void history_stop(History *history);
/* Starts the last writes. The loop must run after that. */
void history_save(History *history, uv_loop_t *loop);

/* Adds a file's content, once decompressed, to the account. */
Status history_restore(Account *account, const void *packed, size_t size);
