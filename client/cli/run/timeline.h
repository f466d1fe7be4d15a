/* What a job's workers did and when, as the daemon saw it, and the two files that come of that. */
#pragma once

#include "base/vector.h"
#include "client/lib/client.h"

typedef struct Timeline {
    Vector pages; /* of Frame; they own the spans */
    Vector spans; /* of const Pb__Span * */
} Timeline;

/* The daemon records for as long as the link stays open. */
Status timeline_begin(Link *link);
Status timeline_read(Link *link, Timeline *timeline);
void timeline_clear_cleanup(Timeline *timeline);

/* In the trace event format, which Perfetto and chrome://tracing read. */
Status timeline_write_trace(Timeline *timeline, const char *path);

/* The entries that the job loaded or published. */
Status timeline_write_archive(Timeline *timeline, oncecache_client *client, const char *path,
                              uint64_t *entries);
