/*
 * What a fetch or a publish leaves behind for people: counters, histograms, the journal of misses,
 * and the spans of a job that is watched. Nothing here decides anything.
 */
#pragma once

#include "daemon/service/session.h"

/* The steps of the session's open fetch. */
void request_stats_start(Session *session);
void request_stats_wait_began(Session *session);
void request_stats_wait_ended(Session *session);
void request_stats_lease(Session *session);
void request_stats_pass(Session *session, Counter reason);
/* These two also for each key of a batch. */
void request_stats_hit(Session *session, const Pb__Fetch *fetch, const Entry *entry);
void request_stats_lookup_missed(Session *session, const Pb__Fetch *fetch);

/* A lease that was taken again after a restart. */
void request_stats_compile_began(Session *session, const char *name);

/* Of the session's open publish, once `won` is known. */
void request_stats_publish(Session *session, bool replaced);

/* A compile under a lease has ended without a publish. Call it before the lease does. */
void request_stats_compile_abandoned(Session *session, Pb__Absence__Cause cause,
                                     const char *message);
