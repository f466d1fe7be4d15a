/*
 * Carries each namespace's counters, journal and routines over a restart, in a file beside the
 * store. A user's own daemon stops when it is idle, and "why did it recompile?" is often asked the
 * next morning. Nothing here reaches a worker, so a file that is lost or damaged costs only the
 * answer.
 */
#pragma once

#include "daemon/config/settings.h"
#include "daemon/service/namespace_state.h"

typedef struct StatsFile {
    NamespaceState **namespaces;
    const Settings *settings;
    uv_timer_t timer;
    unsigned writing;
} StatsFile;

/* Reads the files into accounts, and from then on writes those that change once a minute. */
void stats_file_open(StatsFile *stats_file, uv_loop_t *loop, const Settings *settings,
                     NamespaceState **namespaces);
void stats_file_stop(StatsFile *stats_file);
/* Starts the last writes. The loop must run after that. */
void stats_file_save(StatsFile *stats_file, uv_loop_t *loop);

/* Adds a file's content, once decompressed, to the account. */
Status stats_file_restore(NamespaceState *state, const void *packed, size_t size);
