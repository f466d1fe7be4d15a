/*
 * The timeline of a job, for `run --trace` and `run --export`: who compiled, waited for and loaded
 * what. It is kept only while the connection that asked for it lasts.
 */
#pragma once

#include "daemon/service/request.h"

/* Something that a session did, and that ends now. */
typedef struct Span {
    Pb__Span__Kind kind;
    const Address *address;
    const char *name;
    uint64_t began_ns;
    const char *outcome; /* a literal */
} Span;

/* Does nothing unless the session's job is watched. */
void trace_record(const Session *session, Span event);

/* For a session that ends. */
void trace_end(const Session *session);

Handler handle_watch, handle_loaded;
