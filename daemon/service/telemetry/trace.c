#include "daemon/service/telemetry/trace.h"

#include <assert.h>

#include "base/text.h"
#include "base/vector.h"
#include "daemon/runtime/allocate.h"
#include "daemon/service/namespace_state.h"
#include "daemon/service/telemetry/processes.h"
#include "proto/message.h"

/* For all jobs of a namespace together: about 120 MB. A trace that loses a span says so. */
#define SPANS_MAX 400000
#define SPANS_PER_REPLY 4096
/* How many spans back the hit that a Loaded refers to is looked for. */
#define LOADED_SEARCH_DEPTH 4096

/* A span and all that it points to, in one allocation. */
typedef struct StoredSpan {
    Pb__Span span;
    uint8_t digest[DIGEST_SIZE];
    char texts[];
} StoredSpan;

typedef struct Trace {
    const Session *owner;
    uint64_t began_ns;
    Vector spans; /* of Pb__Span *, each the start of a StoredSpan */
    bool incomplete;
} Trace;

static Trace *session_trace(const Session *session) {
    return session->job ? session->job->trace : NULL;
}

static Pb__Span **trace_spans(const Trace *trace) {
    return trace->spans.items;
}

static void trace_add(Trace *trace, const Session *session, Span event) {
    if (session->space_state->spans >= SPANS_MAX) {
        trace->incomplete = true;
        return;
    }
    const Process *worker = session->process;
    while (worker->worker)
        worker = worker->worker;

    const char *texts[] = {event.name, session->label, event.outcome, worker->label};
    size_t sizes[COUNT_OF(texts)], total = 0;
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        total += sizes[i] = strnlen(texts[i], LABEL_MAX) + 1;

    StoredSpan *stored = allocate(1, sizeof *stored + total);
    Pb__Span *span = &stored->span;
    pb__span__init(span);
    char **copies[] = {&span->name, &span->label, &span->outcome, &span->worker_label};
    for (size_t i = 0, used = 0; i < COUNT_OF(texts); used += sizes[i++])
        text_copy_clean(*copies[i] = stored->texts + used, sizes[i], texts[i]);

    uint64_t began = MAX(event.began_ns, trace->began_ns);
    if (event.address)
        memcpy(stored->digest, event.address->digest, DIGEST_SIZE);
    span->kind = event.kind;
    span->digest = bytes_view(stored->digest, DIGEST_SIZE);
    span->pid = (uint32_t)session->peer.pid;
    span->start_ns = began - trace->began_ns;
    span->duration_ns = uv_hrtime() - began;
    span->worker_pid = worker->pid;
    /* A start is known only to 10 ms, so the job's first process can seem older than the trace. */
    span->worker_start_ns = MAX(worker->start_ns, trace->began_ns + 1) - trace->began_ns;
    if (vector_append(&trace->spans, &span, sizeof(Pb__Span *)) < 0) {
        free(stored);
        trace->incomplete = true;
        return;
    }
    session->space_state->spans++;
}

void trace_record(const Session *session, Span event) {
    for (const Job *job = session->job; job; job = job->outer)
        if (job->trace)
            trace_add(job->trace, session, event);
}

void trace_end(const Session *session) {
    Trace *trace = session_trace(session);

    if (!trace || trace->owner != session)
        return;
    for (size_t i = 0; i < trace->spans.count; i++)
        free(trace_spans(trace)[i]);
    assert(session->space_state->spans >= trace->spans.count);
    session->space_state->spans -= trace->spans.count;
    free(trace->spans.items);
    free(take(session->job->trace));
}

Status handle_watch(Session *session) {
    size_t first = request_body(session)->watch->first;
    Pb__Timeline timeline = PB__TIMELINE__INIT;

    TRY(session_require_job(session));
    if (!session->job->trace) {
        session->job->trace = NEW(Trace);
        *session->job->trace = (Trace){.owner = session, .began_ns = uv_hrtime()};
    }

    const Trace *trace = session->job->trace;
    if (first < trace->spans.count) {
        timeline.spans = trace_spans(trace) + first;
        timeline.n_spans = MIN(trace->spans.count - first, SPANS_PER_REPLY);
        timeline.more = first + timeline.n_spans < trace->spans.count;
    }
    timeline.now_ns = uv_hrtime() - trace->began_ns;
    timeline.incomplete = trace->incomplete;
    request_reply(session, REPLY(TIMELINE, timeline, &timeline), NULL);
    return ONCECACHE_OK;
}

/* Extends the span of a worker's latest hit of this key to now, when the worker has loaded it. */
static void trace_end_loading(const Trace *trace, uint32_t pid, ProtobufCBinaryData digest) {
    for (size_t i = 1; i <= MIN(trace->spans.count, LOADED_SEARCH_DEPTH); i++) {
        Pb__Span *span = trace_spans(trace)[trace->spans.count - i];
        if (span->kind == PB__SPAN__KIND__LOADING && span->pid == pid &&
            bytes_equal(span->digest, digest)) {
            span->duration_ns = uv_hrtime() - trace->began_ns - span->start_ns;
            return;
        }
    }
}

Status handle_loaded(Session *session) {
    for (const Job *job = session->job; job; job = job->outer)
        if (job->trace)
            trace_end_loading(job->trace, (uint32_t)session->peer.pid,
                              request_body(session)->loaded->digest);
    request_reply_done(session, false);
    return ONCECACHE_OK;
}

Status handle_activity(Session *session) {
    const Pb__Activity *activity = request_body(session)->activity;
    uint64_t now = uv_hrtime();

    TRY(text_require_word("verb", activity->verb));
    trace_record(session, (Span){PB__SPAN__KIND__ACTIVITY, NULL, activity->name,
                                 now - MIN(now, activity->duration_ns), activity->verb});
    request_reply_done(session, false);
    return ONCECACHE_OK;
}
