#include "daemon/service/telemetry/request_stats.h"

#include "base/clock.h"
#include "base/text.h"
#include "daemon/service/key_validate.h"
#include "daemon/service/prefetch.h"
#include "daemon/service/telemetry/trace.h"
#include "proto/message.h"

#define PASS_PREFIX "passes_"

static const Pb__Fetch *session_fetch(const Session *session) {
    return request_body(session)->fetch;
}

static bool fetch_is_counted(const Session *session, const Pb__Fetch *fetch) {
    /* A daemon that is closing its connections sends no more answers. */
    return !session->service->stopping && !(fetch->lookup && fetch->peek) &&
           !name_is_bookkeeping(fetch->key->name);
}

static void duration_record(Session *session, HistogramKind kind, uint64_t ns) {
    stats_record_duration(&session->space_state->stats, kind, ns);
}

void request_stats_start(Session *session) {
    session->step_began_ns = uv_hrtime();
    session->ruled_out = false;
}

static void subject_set(Session *session, const char *name) {
    session->subject = session->address;
    text_copy_clean(session->subject_name, sizeof session->subject_name, name);
}

void request_stats_wait_began(Session *session) {
    subject_set(session, session_fetch(session)->key->name);
    session->wait_began_ns = uv_hrtime();
    session_count(session, COUNTER_WAITS, fetch_is_counted(session, session_fetch(session)));
}

void request_stats_wait_ended(Session *session) {
    uint64_t began = session->wait_began_ns, now = uv_hrtime();

    if (began == 0)
        return;
    session->wait_began_ns = 0;
    session_count(session, COUNTER_WAITED_NS, now - began);
    duration_record(session, HISTOGRAM_WAIT, now - began);
    trace_record(session, (Span){PB__SPAN__KIND__WAITING, &session->subject, session->subject_name,
                                 began, ""});
    session->step_began_ns = uv_hrtime();
}

/* The job asked for dumps and gets none: `run` will say where to find them. */
static void job_record_undumped(Session *session, const Entry *entry) {
    Stats *stats = &session->job->stats;

    session_count(session, COUNTER_UNDUMPED_HITS, 1);
    if (entry->info->compile_ns >= stats->undumped_ns) {
        stats->undumped_ns = entry->info->compile_ns;
        memcpy(stats->undumped, entry->address.digest, DIGEST_SIZE);
    }
}

void request_stats_hit(Session *session, const Pb__Fetch *fetch, const Entry *entry) {
    const Pb__Entry *info = entry->info;

    if (fetch->lookup && fetch->peek)
        return;
    catalog_note_hit(&session->service->catalog, entry);
    trace_record(session, (Span){PB__SPAN__KIND__LOADING, &entry->address, info->key->name,
                                 session->step_began_ns, ""});
    prefetch_record(session, &entry->address, info->key->name, PARTS_OF(info));
    if (!fetch_is_counted(session, fetch))
        return;

    LabeledStats *compiler = stats_compiler(&session->space_state->stats, info->key);
    compiler->hits++;
    compiler->saved_ns += info->compile_ns;
    session_count(session, COUNTER_HITS, 1);
    session_count(session, COUNTER_SAVED_NS, info->compile_ns);
    duration_record(session, HISTOGRAM_HIT, uv_hrtime() - session->step_began_ns);
    if (fetch->dumps && session->job && strcmp(info->job, session->job->name) != 0)
        job_record_undumped(session, entry);
}

static void miss_record(Session *session, const Pb__Fetch *fetch, const char *outcome) {
    Pb__Key *key = fetch->key, bare = PB__KEY__INIT;
    MissLog *miss_log = &session->space_state->miss_log;
    Pb__Absence ruled_out = PB__ABSENCE__INIT;
    Pb__Missed missed = PB__MISSED__INIT;

    bool valid = key_validate(key) >= 0;
    bare.digest = key->digest;
    bare.name = key->name;
    ruled_out.cause = PB__ABSENCE__CAUSE__RECOMPILE;
    missed.key = valid ? key : &bare;
    missed.at_ms = calendar_ms();
    missed.count = 1;
    missed.outcome = (char *)outcome;
    missed.absence = session->ruled_out
                         ? &ruled_out
                         : (Pb__Absence *)miss_log_absence(miss_log, session->address.digest);
    missed.pid = (uint32_t)session->peer.pid;
    if (session->fleet_answer)
        missed.fleet = (char *)session->fleet_answer;
    if (session->job)
        missed.job = session->job->name;
    miss_log_record_miss(miss_log, &missed);
    stats_compiler(&session->space_state->stats, missed.key)->misses++;
    session_count(session, COUNTER_MISSES, 1);
}

void request_stats_lookup_missed(Session *session, const Pb__Fetch *fetch) {
    if (fetch_is_counted(session, fetch))
        miss_record(session, fetch, "lookup");
}

void request_stats_compile_began(Session *session, const char *name) {
    subject_set(session, name);
    session->compile_began_ns = uv_hrtime();
}

void request_stats_lease(Session *session) {
    request_stats_compile_began(session, session_fetch(session)->key->name);
    if (!fetch_is_counted(session, session_fetch(session)))
        return;
    miss_record(session, session_fetch(session), "lease");
    session_count(session, COUNTER_LEASES, 1);
}

void request_stats_pass(Session *session, Counter reason) {
    const char *outcome = counter_table[reason].name + strlen(PASS_PREFIX);

    if (!fetch_is_counted(session, session_fetch(session)))
        return;
    miss_record(session, session_fetch(session), outcome);
    session_count(session, COUNTER_PASSES, 1);
    session_count(session, reason, 1);
    trace_record(session, (Span){PB__SPAN__KIND__PASSED, &session->address,
                                 session_fetch(session)->key->name, uv_hrtime(), outcome});
}

void request_stats_publish(Session *session, bool replaced) {
    const Pb__Publish *publish = request_body(session)->publish;
    uint64_t now = uv_hrtime(), began = session->compile_began_ns;

    session->compile_began_ns = 0;
    miss_log_forget_absence(&session->space_state->miss_log, session->address.digest);
    /* Without a lease, only the publisher knows when it began. */
    trace_record(session, (Span){PB__SPAN__KIND__COMPILING, &session->address, publish->key->name,
                                 began ? began : now - MIN(now, publish->compile_ns),
                                 publish->imported ? "imported"
                                 : session->won    ? "published"
                                                   : "came second"});
    if (!publish->imported)
        prefetch_record(session, &session->address, publish->key->name, PARTS_OF(publish));
    session_count(session, COUNTER_IMPORTS, publish->imported && session->won);
    if (publish->imported || name_is_bookkeeping(publish->key->name))
        return;
    stats_compiler(&session->space_state->stats, publish->key)->compile_ns += publish->compile_ns;
    session_count(session, session->won ? COUNTER_PUBLISHES : COUNTER_PUBLISHES_LOST, 1);
    session_count(session, COUNTER_REPLACEMENTS, replaced);
    session_count(session, COUNTER_COMPILE_NS, publish->compile_ns);
    if (publish->compile_ns > 0)
        duration_record(session, HISTOGRAM_COMPILE, publish->compile_ns);
    duration_record(session, HISTOGRAM_PUBLISH, now - session->step_began_ns);
}

void request_stats_compile_abandoned(Session *session, Pb__Absence__Cause cause,
                                     const char *message) {
    const char *outcome = cause == PB__ABSENCE__CAUSE__COMPILE_FAILED ? "failed"
                          : cause == PB__ABSENCE__CAUSE__HOLDER_DIED  ? "died"
                                                                      : "gave up";

    if (session->compile_began_ns == 0)
        return;
    trace_record(session, (Span){PB__SPAN__KIND__COMPILING, &session->subject,
                                 session->subject_name, session->compile_began_ns, outcome});
    session->compile_began_ns = 0;
    if (session->claim.state == CLAIM_HOLDING && !name_is_bookkeeping(session->subject_name))
        namespace_record_absence(session->space_state, &session->subject, cause, message);
}
