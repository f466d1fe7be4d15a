/*
 * What `oncecache run` does with the spans that the daemon recorded for a job.
 *
 * The daemon starts to record before the job starts. After the job, the spans are read in pages,
 * and written as a trace (trace_file.c), or used to choose the entries of an archive. Reading fails
 * if the daemon had to drop spans. No archive is written if one of the job's programs has left the
 * cache since.
 */
#include "client/cli/run/timeline.h"

#include "client/cli/archive/writer.h"
#include "client/cli/query.h"
#include "client/common/terminal.h"
#include "proto/message.h"

static Status page_read(DaemonConn *conn, size_t first, Frame *page) {
    Pb__Watch watch = PB__WATCH__INIT;

    watch.first = (uint32_t)first;
    TRY(daemon_conn_call(conn, REQUEST(WATCH, watch, &watch), NULL, page));
    return reply_expect(page, PB__REPLY__BODY_TIMELINE);
}

Status timeline_begin(DaemonConn *conn) {
    AUTO(frame_clear) Frame page = {0};
    return page_read(conn, 0, &page);
}

Status timeline_read(DaemonConn *conn, Timeline *timeline) {
    for (bool more = true; more;) {
        AUTO(frame_clear) Frame page = {0};
        TRY(page_read(conn, timeline->spans.count, &page));
        TRY(vector_append(&timeline->pages, &page, sizeof page));

        const Pb__Timeline *part = frame_reply(&page)->timeline;
        page = (Frame){0};
        if (part->incomplete)
            return error_set(ONCECACHE_E_LIMIT,
                             "the job made more fetches than the daemon records");
        for (size_t i = 0; i < part->n_spans; i++) {
            if (part->spans[i]->digest.len != DIGEST_SIZE)
                return error_set(ONCECACHE_E_PROTOCOL, "the daemon sent a span without a key");
            TRY(vector_append(&timeline->spans, &part->spans[i], sizeof(Pb__Span *)));
        }
        timeline->end_ns = part->now_ns;
        more = part->more && part->n_spans > 0;
    }
    return ONCECACHE_OK;
}

void timeline_clear_cleanup(Timeline *timeline) {
    for (size_t i = 0; i < timeline->pages.count; i++)
        frame_clear((Frame *)timeline->pages.items + i);
    free(timeline->pages.items);
    free(timeline->spans.items);
}

static const Pb__Span *span_at(const void *items, size_t index) {
    return ((const Pb__Span *const *)items)[index];
}

static int span_compare_by_key(const void *left, const void *right) {
    return memcmp(span_at(left, 0)->digest.data, span_at(right, 0)->digest.data, DIGEST_SIZE);
}

static bool span_had_entry(const Pb__Span *span) {
    return !name_is_local(span->name) &&
           (span->kind == PB__SPAN__KIND__LOADING || strcmp(span->outcome, "published") == 0 ||
            strcmp(span->outcome, "came second") == 0);
}

/* OK, or MISS. */
static Status span_export(const Pb__Span *span, ArchiveWriter *writer) {
    AUTO(frame_clear) Frame page = {0};
    const Pb__Listed *listed;

    TRY(query_listed(writer->client, span->digest, &page, &listed));
    return listed ? archive_writer_add(writer, listed->entry) : ONCECACHE_MISS;
}

Status timeline_write_archive(Timeline *timeline, oncecache_client *client, const char *path,
                              uint64_t *entries) {
    AUTO(archive_writer_clear)
    ArchiveWriter writer = {.client = client, .attachments = true, .path = path};
    const Pb__Span *previous = NULL, *lost = NULL;

    vector_sort(&timeline->spans, sizeof(Pb__Span *), span_compare_by_key);
    TRY(archive_writer_open(&writer));
    for (size_t i = 0; i < timeline->spans.count; i++) {
        const Pb__Span *span = span_at(timeline->spans.items, i);
        if (!span_had_entry(span) || (previous && bytes_equal(previous->digest, span->digest)))
            continue;
        previous = span;
        progress_show("exporting", i, timeline->spans.count, "%s", "");
        Status status = span_export(span, &writer);
        TRY(status);
        lost = status == ONCECACHE_MISS && !name_is_bookkeeping(span->name) ? span : lost;
    }
    if (lost)
        return error_set(ONCECACHE_E_STORE,
                         "not writing %s, as %s has left the cache; is store.max_size too small?",
                         path, lost->name);
    if (writer.entries == 0)
        return error_set(ONCECACHE_E_STORE,
                         "not writing %s, as the job used no entry; see `oncecache doctor`", path);
    *entries = writer.entries;
    return archive_writer_finish(&writer);
}
