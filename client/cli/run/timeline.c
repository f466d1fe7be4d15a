/*
 * What `oncecache run` does with the spans that the daemon recorded for a job.
 *
 * The daemon starts to record before the job starts. After the job, the spans are read in pages,
 * and written as a trace, or used to choose the entries of an archive. Reading fails if the daemon
 * had to drop spans. No archive is written if one of the job's programs has left the cache since.
 */
#include "client/cli/run/timeline.h"

#include "client/cli/archive/writer.h"
#include "client/cli/format/json.h"
#include "client/cli/query.h"
#include "client/common/terminal.h"
#include "proto/message.h"

/* A worker's spans that overlap, from its threads, go on rows of their own. */
#define ROWS_MAX 256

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

/* ---- The trace ---- */

static int span_compare_by_worker(const void *left_item, const void *right_item) {
    const Pb__Span *left = span_at(left_item, 0), *right = span_at(right_item, 0);

    if (left->pid != right->pid)
        return left->pid < right->pid ? -1 : 1;
    return (left->start_ns > right->start_ns) - (left->start_ns < right->start_ns);
}

static json_t *event_from_span(const Pb__Span *span, size_t row) {
    static const char *const kinds[] = {"other", "compiling", "waiting", "loading", "passed"};
    const char *kind = kinds[(size_t)span->kind < COUNT_OF(kinds) ? span->kind : 0];
    bool instant = span->kind == PB__SPAN__KIND__PASSED;

    /* clang-format off */
    return json_pack("{ss++ ss ss sI sI sf sf s{so ss*}}",
                     "name", kind, " ", span->name,
                     "cat", kind,
                     "ph", instant ? "i" : "X",
                     "pid", (json_int_t)span->pid,
                     /* A thread's id must be unique in the whole trace, and pids end below 2^22. */
                     "tid", span->pid + ((json_int_t)row << 22),
                     "ts", (double)span->start_ns / 1000,
                     "dur", instant ? 0 : (double)span->duration_ns / 1000,
                     "args", "key", json_from_digest(span->digest),
                             "outcome", *span->outcome ? span->outcome : NULL);
    /* clang-format on */
}

static json_t *event_naming(const char *what, const Pb__Span *span) {
    return json_pack("{ss ss sI sI s{ss}}", "name", what, "ph", "M", "pid", (json_int_t)span->pid,
                     "tid", (json_int_t)span->pid, "args", "name",
                     *span->label ? span->label : "worker");
}

/* Takes `event`. */
static void event_print(FILE *out, json_t *event, size_t *count) {
    if (event) {
        fputs((*count)++ > 0 ? ",\n" : "\n", out);
        json_dumpf(event, out, JSON_COMPACT | JSON_REAL_PRECISION(15));
    }
    json_decref(event);
}

static void trace_print(const Vector *spans, FILE *out) {
    uint64_t busy_until[ROWS_MAX];
    size_t count = 0;

    fputs("{\"displayTimeUnit\":\"ms\",\"traceEvents\":[", out);
    for (size_t i = 0; i < spans->count; i++) {
        const Pb__Span *span = span_at(spans->items, i);
        size_t row = 0;
        if (i == 0 || span->pid != span_at(spans->items, i - 1)->pid) {
            memset(busy_until, 0, sizeof busy_until);
            event_print(out, event_naming("process_name", span), &count);
            event_print(out, event_naming("thread_name", span), &count);
        }
        if (name_is_bookkeeping(span->name) && span->kind != PB__SPAN__KIND__WAITING)
            continue;
        while (row < ROWS_MAX - 1 && busy_until[row] > span->start_ns)
            row++;
        busy_until[row] = span->start_ns + span->duration_ns;
        event_print(out, event_from_span(span, row), &count);
    }
    fputs("\n]}\n", out);
}

Status timeline_write_trace(Timeline *timeline, const char *path) {
    FILE *out = fopen(path, "we");

    if (!out)
        return error_from_errno("cannot write %s", path);
    vector_sort(&timeline->spans, sizeof(Pb__Span *), span_compare_by_worker);
    trace_print(&timeline->spans, out);
    bool failed = ferror(out);
    return fclose(out) != 0 || failed ? error_from_errno("cannot write %s", path) : ONCECACHE_OK;
}

/* ---- The archive ---- */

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
