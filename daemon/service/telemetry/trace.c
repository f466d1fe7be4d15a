#include "daemon/service/telemetry/trace.h"

#include "base/text.h"
#include "daemon/runtime/allocate.h"
#include "daemon/service/handlers/handlers.h"
#include "proto/message.h"

/* For all jobs of a namespace: about 100 MB. */
#define SPANS_MAX 400000
#define SPANS_PER_REPLY 4096
/* How far back a worker's latest hit is looked for. */
#define LOADED_DEPTH 4096

typedef struct Kept {
    Pb__Span span;
    uint8_t digest[DIGEST_SIZE];
    char texts[];
} Kept;

typedef struct Watch {
    const Session *owner;
    uint64_t began_ns;
    Pb__Span **spans; /* each the start of a Kept */
    size_t count, capacity;
    bool incomplete;
} Watch;

static Watch *session_watch(const Session *session) {
    return session->job ? session->job->watch : NULL;
}

static bool watch_make_room(Watch *watch, const NamespaceState *space_state) {
    if (space_state->spans >= SPANS_MAX)
        return false;
    if (watch->count < watch->capacity)
        return true;

    size_t capacity = MAX(2 * watch->capacity, 64);
    Pb__Span **grown = reallocarray(watch->spans, capacity, sizeof(Pb__Span *));
    if (grown) {
        watch->spans = grown;
        watch->capacity = capacity;
    }
    return grown != NULL;
}

static void watch_add(Watch *watch, const Session *session, Step step) {
    if (!watch_make_room(watch, session->space_state)) {
        watch->incomplete = true;
        return;
    }
    uint64_t began = MAX(step.began_ns, watch->began_ns);
    size_t name_size = strnlen(step.name, LABEL_MAX) + 1, label_size = strlen(session->label) + 1;
    Kept *kept = allocate(1, sizeof *kept + name_size + label_size);
    Pb__Span *span = &kept->span;

    pb__span__init(span);
    text_copy_clean(kept->texts, name_size, step.name);
    span->kind = step.kind;
    span->digest = bytes_view(memcpy(kept->digest, step.address->digest, DIGEST_SIZE), DIGEST_SIZE);
    span->name = kept->texts;
    span->pid = (uint32_t)session->peer.pid;
    span->label = memcpy(kept->texts + name_size, session->label, label_size);
    span->start_ns = began - watch->began_ns;
    span->duration_ns = uv_hrtime() - began;
    span->outcome = (char *)step.outcome;
    watch->spans[watch->count++] = span;
    session->space_state->spans++;
}

void trace_record(const Session *session, Step step) {
    for (const Job *job = session->job; job; job = job->outer)
        if (job->watch)
            watch_add(job->watch, session, step);
}

void trace_end(const Session *session) {
    Watch *watch = session_watch(session);

    if (!watch || watch->owner != session)
        return;
    for (size_t i = 0; i < watch->count; i++)
        free(watch->spans[i]);
    session->space_state->spans -= watch->count;
    free(watch->spans);
    free(take(session->job->watch));
}

Status handle_watch(Session *session) {
    size_t first = session_request(session)->watch->first;
    Pb__Timeline timeline = PB__TIMELINE__INIT;

    TRY(session_require_job(session));
    if (!session->job->watch) {
        session->job->watch = NEW(Watch);
        *session->job->watch = (Watch){.owner = session, .began_ns = uv_hrtime()};
    }

    const Watch *watch = session->job->watch;
    if (first < watch->count) {
        timeline.spans = watch->spans + first;
        timeline.n_spans = MIN(watch->count - first, SPANS_PER_REPLY);
        timeline.more = first + timeline.n_spans < watch->count;
    }
    timeline.incomplete = watch->incomplete;
    session_reply(session, REPLY(TIMELINE, timeline, &timeline), NULL);
    return ONCECACHE_OK;
}

static void watch_end_loading(const Watch *watch, uint32_t pid, ProtobufCBinaryData digest) {
    for (size_t i = 1; i <= MIN(watch->count, LOADED_DEPTH); i++) {
        Pb__Span *span = watch->spans[watch->count - i];
        if (span->kind == PB__SPAN__KIND__LOADING && span->pid == pid &&
            bytes_equal(span->digest, digest)) {
            span->duration_ns = uv_hrtime() - watch->began_ns - span->start_ns;
            return;
        }
    }
}

Status handle_loaded(Session *session) {
    for (const Job *job = session->job; job; job = job->outer)
        if (job->watch)
            watch_end_loading(job->watch, (uint32_t)session->peer.pid,
                              session_request(session)->loaded->digest);
    session_reply_done(session, false);
    return ONCECACHE_OK;
}
