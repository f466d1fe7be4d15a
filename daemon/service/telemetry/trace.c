#include "daemon/service/telemetry/trace.h"

#include "base/text.h"
#include "daemon/runtime/allocate.h"
#include "daemon/service/namespace_state.h"
#include "proto/message.h"

/* For all jobs of a namespace: about 100 MB. */
#define SPANS_MAX 400000
#define SPANS_PER_REPLY 4096
/* How far back a worker's latest hit is looked for. */
#define LOADED_SEARCH_DEPTH 4096

typedef struct StoredSpan {
    Pb__Span span;
    uint8_t digest[DIGEST_SIZE];
    char texts[];
} StoredSpan;

typedef struct Trace {
    const Session *owner;
    uint64_t began_ns;
    Pb__Span **spans; /* each the start of a Kept */
    size_t count, capacity;
    bool incomplete;
} Trace;

static Trace *session_trace(const Session *session) {
    return session->job ? session->job->trace : NULL;
}

static bool trace_reserve(Trace *trace, const NamespaceState *space_state) {
    if (space_state->spans >= SPANS_MAX)
        return false;
    if (trace->count < trace->capacity)
        return true;

    size_t capacity = MAX(2 * trace->capacity, 64);
    Pb__Span **grown = reallocarray(trace->spans, capacity, sizeof(Pb__Span *));
    if (grown) {
        trace->spans = grown;
        trace->capacity = capacity;
    }
    return grown != NULL;
}

static void trace_add(Trace *trace, const Session *session, Span event) {
    if (!trace_reserve(trace, session->space_state)) {
        trace->incomplete = true;
        return;
    }
    uint64_t began = MAX(event.began_ns, trace->began_ns);
    size_t name_size = strnlen(event.name, LABEL_MAX) + 1, label_size = strlen(session->label) + 1;
    StoredSpan *stored = allocate(1, sizeof *stored + name_size + label_size);
    Pb__Span *span = &stored->span;

    pb__span__init(span);
    text_copy_clean(stored->texts, name_size, event.name);
    span->kind = event.kind;
    span->digest =
        bytes_view(memcpy(stored->digest, event.address->digest, DIGEST_SIZE), DIGEST_SIZE);
    span->name = stored->texts;
    span->pid = (uint32_t)session->peer.pid;
    span->label = memcpy(stored->texts + name_size, session->label, label_size);
    span->start_ns = began - trace->began_ns;
    span->duration_ns = uv_hrtime() - began;
    span->outcome = (char *)event.outcome;
    trace->spans[trace->count++] = span;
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
    for (size_t i = 0; i < trace->count; i++)
        free(trace->spans[i]);
    session->space_state->spans -= trace->count;
    free(trace->spans);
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
    if (first < trace->count) {
        timeline.spans = trace->spans + first;
        timeline.n_spans = MIN(trace->count - first, SPANS_PER_REPLY);
        timeline.more = first + timeline.n_spans < trace->count;
    }
    timeline.incomplete = trace->incomplete;
    request_reply(session, REPLY(TIMELINE, timeline, &timeline), NULL);
    return ONCECACHE_OK;
}

static void trace_end_loading(const Trace *trace, uint32_t pid, ProtobufCBinaryData digest) {
    for (size_t i = 1; i <= MIN(trace->count, LOADED_SEARCH_DEPTH); i++) {
        Pb__Span *span = trace->spans[trace->count - i];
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
