/* One handler for each kind of request. prefetch.h and telemetry/trace.h declare their own. */
#pragma once

#include "base/arena.h"
#include "daemon/service/request.h"
#include "daemon/store/summary.h"

/* How often a client hears from the daemon while its request is open. */
#define HEARTBEAT_MS 250

/* hello.c */
Handler handle_hello;

/* fetch.c */
Handler handle_fetch, handle_lookups, handle_resume, handle_release;
LeaseVerdictHandler fetch_on_verdict;

/* peeks.c */
Handler handle_peeks;

/* publish.c */
Handler handle_attach, handle_publish;

/* reject.c */
Handler handle_reject, handle_compared;

/* read.c */
Handler handle_read, handle_list;

/* stats.c */
Handler handle_stats, handle_report, handle_survey, handle_uncached, handle_uncached_program,
    handle_shared;
/* The daemon's state and the counters of every namespace. The result borrows from the service. */
Pb__Statistics *statistics_collect(const Service *service, const StoreSummary *summary,
                                   Arena *arena);

/* leases.c */
Handler handle_leases, handle_revoke, handle_misses;

/* fleet.c */
Handler handle_pull, handle_flush, handle_probe;

/* admin.c */
Handler handle_remove, handle_pin, handle_audit, handle_compact, handle_collect;

/* verify.c */
Handler handle_verify;
