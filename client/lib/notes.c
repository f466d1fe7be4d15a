/* What a client tells the daemon only for people to read: counts, times and spans of the trace. */
#include <stdio.h>

#include "base/clock.h"
#include "base/quantity.h"
#include "base/text.h"
#include "client/lib/key.h"
#include "client/lib/reasons.h"

oncecache_status oncecache_count_uncached(oncecache_client *client, const char *reason) {
    AUTO(frame_clear) Frame reply = {0};
    Pb__Uncached uncached = PB__UNCACHED__INIT;

    REQUIRE(client);
    REQUIRE(reason);
    uncached.reason = (char *)reason;
    return client_call(client, REQUEST(UNCACHED, uncached, &uncached), &reply);
}

static Status client_count_shared(oncecache_client *client, bool compiled, uint64_t saved_ns) {
    AUTO(frame_clear) Frame reply = {0};
    Pb__Shared shared = PB__SHARED__INIT;

    REQUIRE(client);
    shared.compiled = compiled;
    shared.saved_ns = saved_ns;
    return client_call(client, REQUEST(SHARED, shared, &shared), &reply);
}

oncecache_status oncecache_count_peer_load(oncecache_client *client, uint64_t compile_ns) {
    return client_count_shared(client, false, compile_ns);
}

oncecache_status oncecache_count_joint_compile(oncecache_client *client) {
    return client_count_shared(client, true, 0);
}

/* The part of the cause and the way out that has not been printed yet. */
static ReasonText uncached_explain_once(const Pb__UncachedProgram *program) {
    ReasonText whole = reason_describe(program->reason, program->detail), rest = {""};
    const char *way_out = reason_way_out(program->reason);

    if (!is_first_in_job_or_process(whole.text))
        return rest;
    /* An adapter prints the detail alone for a compile that is too quick to be named. */
    if (!*program->detail || is_first_in_job_or_process(program->detail))
        return whole;
    if (way_out)
        snprintf(rest.text, sizeof rest.text, "The cause is printed above. %s.", way_out);
    return rest;
}

static void uncached_log(oncecache_client *client, const Pb__UncachedProgram *program) {
    char cause[WORD_MAX + LABEL_MAX + REMARK_MAX + 3];

    snprintf(cause, sizeof cause, "%s %s %s", program->reason, program->name, program->detail);
    if (!is_first_in_job_or_process(cause))
        return;
    ReasonText explanation = uncached_explain_once(program);
    client_log_once(client, NOTICE_ALWAYS, ONCECACHE_LOG_WARNING, "%s%s%s",
                    uncached_describe(program).text, *explanation.text ? " " : "",
                    explanation.text);
}

oncecache_status oncecache_note_uncached(oncecache_client *client, const char *name,
                                         const char *reason, const char *detail,
                                         uint64_t compile_ns) {
    Pb__UncachedProgram program = PB__UNCACHED_PROGRAM__INIT;
    char label[LABEL_MAX + 1], remark[REMARK_MAX + 1];

    REQUIRE(client);
    REQUIRE(reason);
    TRY(text_require_word("reason", reason));
    text_copy_clean(label, sizeof label, text_is_set(name) ? name : "a program");
    text_copy_clean(remark, sizeof remark, detail ? detail : "");
    program.name = label;
    program.reason = (char *)reason;
    program.detail = remark;
    program.compile_ns = compile_ns;

    bool logs = compile_ns / NS_PER_MS >= client->slow_compile_ms && reason_recurs(reason);
    if (logs)
        uncached_log(client, &program);
    /* Without a daemon, or with an older one, the user has still been told. */
    if (client_note(client, REQUEST(UNCACHED_PROGRAM, uncached_program, &program)) ==
        ONCECACHE_E_INTERRUPTED)
        return ONCECACHE_E_INTERRUPTED;
    return logs ? ONCECACHE_OK : ONCECACHE_SKIPPED;
}

oncecache_status oncecache_note_time(oncecache_client *client, uint64_t overhead_ns,
                                     uint64_t load_ns, uint64_t cpu_ns, uint64_t cost_ns,
                                     uint64_t cost_cpu_ns) {
    Pb__Timing timing = PB__TIMING__INIT;

    REQUIRE(client);
    timing.overhead_ns = overhead_ns;
    timing.load_ns = load_ns;
    timing.cpu_ns = cpu_ns;
    timing.cost_ns = cost_ns;
    timing.cost_cpu_ns = cost_cpu_ns;
    return client_note(client, REQUEST(TIMING, timing, &timing));
}

bool oncecache_client_is_traced(const oncecache_client *client) {
    return client->traced;
}

oncecache_status oncecache_note_activity(oncecache_client *client, const char *verb,
                                         const char *name, uint64_t duration_ns) {
    Pb__Activity activity = PB__ACTIVITY__INIT;
    char label[LABEL_MAX + 1];

    REQUIRE(client);
    REQUIRE(verb);
    if (!client->traced)
        return ONCECACHE_SKIPPED;
    text_copy_clean(label, sizeof label, name ? name : "");
    activity.verb = (char *)verb;
    activity.name = label;
    activity.duration_ns = duration_ns;
    return client_note(client, REQUEST(ACTIVITY, activity, &activity));
}

oncecache_status oncecache_note_loaded(oncecache_client *client, const oncecache_key *key) {
    Pb__Loaded loaded = PB__LOADED__INIT;

    REQUIRE(client);
    TRY(key_require_finished(key));
    if (!client->traced)
        return ONCECACHE_SKIPPED;
    loaded.digest = key->message.digest;
    return client_note(client, REQUEST(LOADED, loaded, &loaded));
}
