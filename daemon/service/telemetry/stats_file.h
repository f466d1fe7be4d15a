/*
 * Saves each namespace's counters, miss log and routines across restarts, in a compressed file
 * beside the store. A user's own daemon stops when it is idle, and "why did it recompile?" is often
 * asked the next morning.
 *
 * The loop packs a namespace that has changed, and the thread pool compresses it and replaces the
 * file. If it is too large, only the counters are written. A write that fails is tried again a
 * minute later. A damaged file is logged and ignored, which changes no answer to a worker.
 */
#pragma once

#include "daemon/config/settings.h"
#include "daemon/service/namespace_state.h"

typedef struct StatsFile {
    NamespaceState **namespaces;
    const Settings *settings;
    uv_timer_t timer;
    unsigned writing; /* files that are being written */
} StatsFile;

/* Reads the files into `namespaces`, and from then on saves those that change once a minute. */
void stats_file_open(StatsFile *stats_file, uv_loop_t *loop, const Settings *settings,
                     NamespaceState **namespaces);
void stats_file_stop(StatsFile *stats_file);
/* Starts to write the namespaces that have changed. The loop must run afterwards. */
void stats_file_save(StatsFile *stats_file, uv_loop_t *loop);

/* Adds the decompressed content of a file to the namespace, leaving out items that are invalid. */
Status stats_file_restore(NamespaceState *state, const void *packed, size_t size);
