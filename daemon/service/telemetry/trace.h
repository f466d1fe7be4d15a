/*
 * The timeline of a job, for `run --trace` and `run --export`: who compiled, waited for and loaded
 * what. It is kept only while the connection that asked for it lasts.
 */
#pragma once

#include "daemon/service/request.h"

/* Something that a session did, from `began_ns` until now. */
typedef struct Span {
    Pb__Span__Kind kind;
    const Address *address; /* NULL if it is not about an entry */
    const char *name;
    uint64_t began_ns;
    const char *outcome;
} Span;

/* Adds the span to the trace of the session's job and of those around it, if they have one. */
void trace_record(const Session *session, Span event);

/* Frees the trace of the session's job, if this is the session that started it. */
void trace_end(const Session *session);

/* Watch starts a trace and reads its spans. Loaded ends the span of a hit. Activity adds one. */
Handler handle_watch, handle_loaded, handle_activity;
