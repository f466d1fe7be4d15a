/*
 * Writes a job's timeline in the trace event format.
 *
 * Each worker is a process. It has a row for each kind of activity, such as "tracing" or "loading",
 * and below those the rows of its helper processes. Spans of one kind that overlap get further
 * rows, unless one lies inside the other, which viewers draw as a stack.
 */
#include "client/cli/run/timeline.h"

#include <unistd.h>

#include "client/cli/format/json.h"
#include "proto/digest.h"

/* For each worker. With more, spans share the last row. */
#define ROWS_MAX 256
#define DEPTH_MAX 32
/* A thread's id must be unique in the whole trace, and pids end below 2^22. */
#define ROW_SHIFT 22

typedef struct Row {
    const char *verb;
    bool of_helpers;
    uint64_t ends_ns[DEPTH_MAX]; /* of the spans that are open, outermost first */
    size_t depth;
} Row;

typedef struct TraceFile {
    FILE *out;
    size_t event_count;
    uint32_t worker;
    Row rows[ROWS_MAX];
    size_t row_count;
} TraceFile;

/* A daemon of an earlier version knows no helpers. */
static uint32_t span_worker(const Pb__Span *span) {
    return span->worker_pid ? span->worker_pid : span->pid;
}

static const char *span_verb(const Pb__Span *span) {
    static const char *const verbs[] = {"other",   "compiling", "waiting",
                                        "loading", "passed",    "not cached"};

    if (span->kind == PB__SPAN__KIND__ACTIVITY)
        return span->outcome;
    return verbs[(size_t)span->kind < COUNT_OF(verbs) ? span->kind : 0];
}

/* By worker and start, and the outer of two spans first. */
static int span_compare(const void *left_item, const void *right_item) {
    const Pb__Span *left = *(const Pb__Span *const *)left_item;
    const Pb__Span *right = *(const Pb__Span *const *)right_item;

    if (span_worker(left) != span_worker(right))
        return span_worker(left) < span_worker(right) ? -1 : 1;
    if (left->start_ns != right->start_ns)
        return left->start_ns < right->start_ns ? -1 : 1;
    return (left->duration_ns < right->duration_ns) - (left->duration_ns > right->duration_ns);
}

/* Takes `event`. */
static void event_print(TraceFile *file, json_t *event) {
    if (event) {
        fputs(file->event_count++ > 0 ? ",\n" : "\n", file->out);
        json_dumpf(event, file->out, JSON_COMPACT | JSON_REAL_PRECISION(15));
    }
    json_decref(event);
}

static json_int_t row_id(const TraceFile *file, size_t row) {
    return file->worker + ((json_int_t)row << ROW_SHIFT);
}

/* Takes `arguments`. */
static void metadata_print(TraceFile *file, const char *what, size_t row, json_t *arguments) {
    event_print(file,
                json_pack("{ss ss sI sI so}", "name", what, "ph", "M", "pid",
                          (json_int_t)file->worker, "tid", row_id(file, row), "args", arguments));
}

/* The rows are in the order in which a program passes through them. */
static int row_place(const Row *row) {
    static const char *const order[] = {"starting", "tracing",   "lowering",   "probing", "hashing",
                                        "waiting",  "compiling", "not cached", "loading"};
    int place = 0;

    while (place < (int)COUNT_OF(order) && strcmp(order[place], row->verb) != 0)
        place++;
    return place + (row->of_helpers ? (int)COUNT_OF(order) + 1 : 0);
}

static bool row_takes(Row *row, const Pb__Span *span) {
    while (row->depth > 0 && row->ends_ns[row->depth - 1] <= span->start_ns)
        row->depth--;
    /* Only an activity can be part of another. Two compiles at once are two threads. */
    return row->depth == 0 || (span->kind == PB__SPAN__KIND__ACTIVITY && row->depth < DEPTH_MAX &&
                               span->start_ns + span->duration_ns <= row->ends_ns[row->depth - 1]);
}

static size_t row_find(TraceFile *file, const Pb__Span *span) {
    Row wanted = {span_verb(span), span->pid != file->worker};
    size_t index = 0;

    for (; index < file->row_count; index++) {
        Row *row = &file->rows[index];
        if (strcmp(row->verb, wanted.verb) == 0 && row->of_helpers == wanted.of_helpers &&
            row_takes(row, span))
            break;
    }
    if (index == ROWS_MAX)
        return index - 1;
    if (index == file->row_count) {
        file->rows[file->row_count++] = wanted;
        metadata_print(
            file, "thread_name", index,
            json_pack("{ss+}", "name", wanted.of_helpers ? "helpers: " : "", wanted.verb));
        metadata_print(file, "thread_sort_index", index,
                       json_pack("{si}", "sort_index", row_place(&wanted)));
    }
    Row *row = &file->rows[index];
    row->ends_ns[row->depth++] = span->start_ns + span->duration_ns;
    return index;
}

static void span_print(TraceFile *file, const Pb__Span *span) {
    const char *verb = span_verb(span);
    bool instant = span->kind == PB__SPAN__KIND__PASSED, of_helper = span->pid != file->worker;
    bool is_activity = span->kind == PB__SPAN__KIND__ACTIVITY;
    bool has_key = !is_activity && span->kind != PB__SPAN__KIND__UNCACHED;
    json_int_t row = row_id(file, row_find(file, span));

    /* clang-format off */
    event_print(file, json_pack(
        "{ss++ ss ss sI sI sf sf s{so* ss* so*}}",
        "name", verb, *span->name ? " " : "", span->name,
        "cat", verb,
        "ph", instant ? "i" : "X",
        "pid", (json_int_t)file->worker,
        "tid", row,
        "ts", (double)span->start_ns / 1000,
        "dur", instant ? 0 : (double)span->duration_ns / 1000,
        "args", "key", has_key ? json_from_digest(span->digest) : NULL,
                "outcome", *span->outcome && !is_activity ? span->outcome : NULL,
                "helper_pid", of_helper ? json_integer(span->pid) : NULL));
    /* clang-format on */
}

/* Starts the rows of a process, with an activity that the daemon has not recorded. */
static void process_begin(TraceFile *file, uint32_t pid, const char *label, Pb__Span first) {
    file->worker = first.pid = pid;
    file->row_count = 0;
    first.kind = PB__SPAN__KIND__ACTIVITY;
    metadata_print(file, "process_name", 0, json_pack("{ss}", "name", label));
    if (first.duration_ns > 0)
        span_print(file, &first);
}

static void worker_begin(TraceFile *file, const Pb__Span *first) {
    const char *label = first->worker_pid ? first->worker_label : first->label;
    Pb__Span starting = PB__SPAN__INIT;

    starting.outcome = "starting";
    starting.name = "(imports and set-up)";
    starting.start_ns = first->worker_start_ns;
    if (first->worker_start_ns > 0 && first->worker_start_ns < first->start_ns)
        starting.duration_ns = first->start_ns - first->worker_start_ns;
    process_begin(file, span_worker(first), *label ? label : "worker", starting);
}

static void trace_print(const Timeline *timeline, TraceFile *file) {
    const Pb__Span *const *spans = timeline->spans.items;
    Pb__Span job = PB__SPAN__INIT;
    bool is_first = true;

    fputs("{\"displayTimeUnit\":\"ms\",\"traceEvents\":[", file->out);
    job.outcome = "running";
    job.duration_ns = timeline->end_ns;
    process_begin(file, (uint32_t)getpid(), "job", job);
    for (size_t i = 0; i < timeline->spans.count; i++) {
        if (name_is_bookkeeping(spans[i]->name) && spans[i]->kind != PB__SPAN__KIND__WAITING)
            continue;
        if (is_first || span_worker(spans[i]) != file->worker)
            worker_begin(file, spans[i]);
        is_first = false;
        span_print(file, spans[i]);
    }
    fputs("\n]}\n", file->out);
}

Status timeline_write_trace(Timeline *timeline, const char *path) {
    AUTO(free) TraceFile *file = calloc(1, sizeof *file);

    if (!file)
        return error_no_memory();
    if (!(file->out = fopen(path, "we")))
        return error_from_errno("cannot write %s", path);
    vector_sort(&timeline->spans, sizeof(Pb__Span *), span_compare);
    trace_print(timeline, file);
    bool failed = ferror(file->out);
    return fclose(file->out) != 0 || failed ? error_from_errno("cannot write %s", path)
                                            : ONCECACHE_OK;
}
