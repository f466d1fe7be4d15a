/* What a job's workers did and when, as the daemon saw it, and the two files that come of that. */
#pragma once

#include "base/vector.h"
#include "client/lib/client.h"

typedef struct Timeline {
    Vector pages;    /* of Frame; they own the spans */
    Vector spans;    /* of const Pb__Span * */
    uint64_t end_ns; /* when they were read; 0 from a daemon of an earlier version */
} Timeline;

/* The daemon records for as long as the connection stays open. */
Status timeline_begin(DaemonConn *conn);
Status timeline_read(DaemonConn *conn, Timeline *timeline);
void timeline_clear_cleanup(Timeline *timeline);

/* In the trace event format, which Perfetto and chrome://tracing read. */
Status timeline_write_trace(Timeline *timeline, const char *path);

/* The entries that the job loaded or published. */
Status timeline_write_archive(Timeline *timeline, oncecache_client *client, const char *path,
                              uint64_t *entries);
