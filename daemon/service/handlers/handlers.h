/*
 * One function for each kind of request. A handler that returns an error has not replied; any
 * other has replied, or will.
 */
#pragma once

#include "daemon/service/session.h"

typedef Status Handler(Session *session);

/* fetch.c: from a fetch to its hit, lease or pass, and the rest of a lease's life. */
Handler handle_fetch, handle_resume, handle_release;
VerdictHandler fetch_on_verdict;
Pb__Hit hit_describe(const Entry *entry);
Status token_check(const char *token);

/* lookups.c */
Handler handle_lookups;

/* foresight.c */
Handler handle_begin, handle_foresee;

/* publish.c: what changes an entry. */
Handler handle_attach, handle_publish, handle_reject;
/* Lets a publish go on that has waited long enough for a slow disk. */
void publish_tick(Session *session);

/* inspect.c: what only looks at the store. */
Handler handle_read, handle_list, handle_survey;

/* statistics.c */
Handler handle_stats, handle_report, handle_uncached;

/* activity.c: the compiles in flight, and the misses that led to them. */
Handler handle_leases, handle_revoke, handle_misses;

/* remote.c */
Handler handle_pull;

/* watch.c */
Handler handle_watch, handle_loaded;

/* upkeep.c: what an operator does to the store. */
Handler handle_remove, handle_pin, handle_audit, handle_compact, handle_collect;

/* verify.c */
Handler handle_verify;
