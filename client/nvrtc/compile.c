/*
 * Which files a compile reads is known only once it has run. So the workers first meet at a
 * manifest, whose key is the request (keys.h):
 *
 * 1. Fetch the manifest. If there is none, this worker has its lease, and the others wait.
 * 2. Make the manifest's queries. If the answers are other than it says, add them to the
 *    manifest's key, and go back to step 1. So each set of headers gets a manifest and a lease of
 *    its own, and none replaces another.
 * 3. If they are the same, fetch the result. On a hit, that is all.
 * 4. Otherwise compile with a trace, and publish the result and then the manifest.
 *
 * If the result must not be stored, the manifest says so, and later workers compile at once.
 * Whatever goes wrong, the caller gets what NVRTC makes of the program.
 */
#include "client/nvrtc/compile.h"

#include "base/files.h"
#include "client/cc/util/aux_entries.h"
#include "client/nvrtc/keys.h"
#include "client/nvrtc/manifest.h"
#include "client/nvrtc/outputs.h"
#include "client/nvrtc/refusal.h"
#include "client/nvrtc/trace.h"

/* A further manifest is needed only if other headers lead to yet other paths. */
#define MANIFESTS_MAX 16
#define NOT_COMPILED (-1)

/* A key, and what its fetch gave. */
typedef struct Fetched {
    oncecache_key *key;
    oncecache_entry *entry;
    oncecache_lease *lease;
} Fetched;

typedef struct Attempt {
    Compile compile;
    Fetched manifest, result;
    Trace trace;
    Outputs outputs;
    uint64_t compile_ns;
    int code; /* NVRTC's */
} Attempt;

static void fetched_clear(Fetched *fetched) {
    oncecache_lease_free(fetched->lease);
    oncecache_entry_free(fetched->entry);
    oncecache_key_free(fetched->key);
    *fetched = (Fetched){0};
}

static Status fetched_fill(const Compile *compile, Fetched *fetched, uint64_t wait_ms) {
    return oncecache_fetch(compile->client, fetched->key, wait_ms, &fetched->entry,
                           &fetched->lease);
}

int program_compile_plainly(const Program *program) {
    return untraced_call(program->nvrtc->real[NVRTC_CompileProgram],
                         (void *[6]){program->handle, AS_ARGUMENT(program->options.count),
                                     (void *)program->options.items});
}

/* Steps 1 and 2. HIT if a manifest holds here, and then `files` has its answers. */
static Status manifest_find(Attempt *attempt, FsSnapshot *files) {
    AUTO(oncecache_key_free) oncecache_key *request = NULL;
    const Compile *compile = &attempt->compile;
    Fetched *fetched = &attempt->manifest;
    StrList key_parts = {0};
    Manifest manifest;

    TRY(key_make(compile, NULL, &request));
    strlist_add(compile->arena, &key_parts, oncecache_key_hex(request));
    while (key_parts.count <= MANIFESTS_MAX) {
        const char *answers;
        fetched_clear(fetched);
        TRY(aux_key_make(compile->arena, "nvrtc", compile->program->name,
                         compiler_describe(compile), key_parts, &fetched->key));
        TRY(fetched_fill(compile, fetched, ONCECACHE_WAIT_DEFAULT));
        if (!fetched->entry ||
            !manifest_decode(compile->arena, entry_bytes(fetched->entry, ONCECACHE_EXECUTABLE),
                             &manifest))
            break;
        TRY(variables_check(manifest.variables));
        TRY(queries_run(compile, manifest.queries, files));
        TRY(answers_digest(compile, files, &answers));
        if (str_equal(answers, manifest.answers) && *manifest.refusal)
            return error_uncacheable(manifest.refusal,
                                     "an earlier compile of this program could not be cached");
        if (str_equal(answers, manifest.answers))
            return ONCECACHE_HIT;
        strlist_add(compile->arena, &key_parts, answers);
    }
    return ONCECACHE_MISS;
}

static Status manifest_publish(Attempt *attempt, const char *refusal) {
    const Compile *compile = &attempt->compile;
    const FsSnapshot *files = &attempt->trace.files;
    Fetched *fetched = &attempt->manifest;
    Manifest manifest = {NULL, refusal, variables_seen(compile->arena),
                         queries_export(compile, files)};

    TRY(answers_digest(compile, files, &manifest.answers));
    aux_publish(compile->client, fetched->key, fetched->lease, fetched->entry,
                manifest_encode(compile->arena, &manifest));
    return ONCECACHE_OK;
}

/* Lets the waiters compile for themselves. */
static void leases_fail(Attempt *attempt, const char *message) {
    oncecache_lease_fail(attempt->manifest.lease, message);
    oncecache_lease_fail(attempt->result.lease, message);
}

/*
 * The trace's false time may be why it failed, so only a plain compile tells. Nothing will be
 * stored either way, so nobody waits for that.
 */
static Status failure_confirm(Attempt *attempt) {
    const Compile *compile = &attempt->compile;
    Bytes log = attempt->outputs.items[OUTPUT_LOG];
    bool is_past_front_end = log.data && bytes_start_with(log, "ptxas ");

    if (!is_past_front_end && !attempt->trace.read_stream) {
        leases_fail(attempt, "it has an error, or uses __TIME__ or __DATE__");
        oncecache_lease_free(take(attempt->manifest.lease));
        attempt->code = program_compile_plainly(compile->program);
    }
    if (attempt->code == NVRTC_SUCCESS)
        return error_uncacheable(REFUSED_TIME_MACRO, "it uses __TIME__ or __DATE__");
    return error_uncacheable(REFUSED_FAILED, "%.200s", log.data ? log.data : "");
}

/* Compiles the caller's program. Fails if the result must not be stored. */
static Status traced_compile(Attempt *attempt) {
    const Compile *compile = &attempt->compile;
    uint64_t began_ns = clock_ns(CLOCK_MONOTONIC);
    StrList options = {0};

    strlist_add_all(compile->arena, &options, compile->program->options);
    /* The driver's cache is an input that we cannot see. Turning it off changes no output. */
    if (compile->library->uses_driver_cache && !compile->options.no_cache)
        strlist_add(compile->arena, &options, "--no-cache");
    attempt->code = trace_compile(compile, options, &attempt->trace);
    attempt->compile_ns = clock_ns(CLOCK_MONOTONIC) - began_ns;

    Status status = outputs_read(compile->arena, compile->program, &attempt->outputs);
    if (attempt->code != NVRTC_SUCCESS)
        return failure_confirm(attempt);
    Status headers_status = headers_check(compile, &attempt->trace.files);
    if (headers_status < 0) {
        if (!attempt->trace.read_stream)
            attempt->code = NOT_COMPILED;
        return headers_status;
    }
    if (attempt->trace.failure.status < 0)
        return error_uncacheable(attempt->trace.refusal, "%s", attempt->trace.failure.message);
    TRY(status);
    return outputs_check(compile, &attempt->outputs);
}

/* Whether the compile looked at what the manifest said, and found the same. */
static bool trace_was_foreseen(const Attempt *attempt) {
    AUTO(oncecache_key_free) oncecache_key *key = NULL;

    return attempt->result.key && key_make(&attempt->compile, &attempt->trace.files, &key) >= 0 &&
           str_equal(oncecache_key_hex(attempt->result.key), oncecache_key_hex(key));
}

/* The result is fetched even now, as that is how the daemon counts and explains a miss. */
static Status result_publish(Attempt *attempt) {
    AUTO(oncecache_draft_free) oncecache_draft *draft = NULL;
    const Compile *compile = &attempt->compile;
    const char *paths = paths_describe(compile->arena, &attempt->trace.files);
    Fetched *result = &attempt->result;

    TRY(oncecache_draft_new(&draft));
    TRY(outputs_store(compile, &attempt->outputs, draft));
    TRY(oncecache_draft_attach(draft, "paths", paths, strlen(paths)));
    TRY(oncecache_draft_attach(draft, "source.cu", compile->program->source,
                               strlen(compile->program->source)));
    oncecache_draft_set_compile_ns(draft, attempt->compile_ns);

    bool was_foreseen = trace_was_foreseen(attempt);
    if (!was_foreseen) {
        fetched_clear(result);
        TRY(key_make(compile, &attempt->trace.files, &result->key));
        TRY(fetched_fill(compile, result, 0));
    }
    if (result->lease)
        (void)oncecache_lease_publish(result->lease, draft);
    else
        (void)oncecache_count_uncached(compile->client, REFUSED_GUARD_MISS);
    return was_foreseen ? ONCECACHE_OK : manifest_publish(attempt, "");
}

/* Without PTX, as under -dlto, the names cannot be searched. */
static bool names_may_be_random(const Attempt *attempt) {
    Bytes ptx = attempt->outputs.items[OUTPUT_PTX];

    return attempt->trace.asked_pid &&
           (ptx.size == 0 ||
            bytes_contain(ptx, arena_format(attempt->compile.arena, "_%d", getpid())));
}

static void hit_verify(Attempt *attempt, const Outputs *cached) {
    const Compile *compile = &attempt->compile;
    Status status = traced_compile(attempt);
    const char *refusal = refusal_take();
    Bytes before = cached->items[OUTPUT_PTX], after = {"", 0};

    if (status < 0 && str_equal(refusal, REFUSED_FAILED)) {
        after.data = arena_format(compile->arena, "The compile failed: %s", error_message());
        after.size = strlen(after.data);
    } else if (status < 0 || !trace_was_foreseen(attempt)) {
        (void)oncecache_count_unverified(compile->client,
                                         status < 0 ? refusal : REFUSED_INPUT_CHANGED);
        return;
    } else if (!outputs_differ(cached, &attempt->outputs, &before, &after)) {
        after = before;
    } else if (names_may_be_random(attempt)) {
        (void)oncecache_count_unverified(compile->client, "nvrtc.random_names");
        return;
    }
    (void)oncecache_compare(compile->client, attempt->result.key,
                            oncecache_entry_id(attempt->result.entry), before.data, before.size,
                            after.data, after.size);
}

static oncecache_load_result hit_load(void *user, const oncecache_entry *entry, char *message,
                                      size_t capacity) {
    Attempt *attempt = user;

    if (outputs_load(&attempt->compile, entry, &attempt->outputs))
        return ONCECACHE_LOAD_DONE;
    snprintf(message, capacity, "the entry lacks a part");
    return ONCECACHE_LOAD_REJECT;
}

/* Step 3. */
static Status result_fetch(Attempt *attempt, const FsSnapshot *files) {
    const Compile *compile = &attempt->compile;
    Program *program = compile->program;
    Fetched *result = &attempt->result;

    TRY(key_make(compile, files, &result->key));
    TRY(oncecache_fetch_and_load(compile->client, result->key, ONCECACHE_WAIT_DEFAULT, "nvrtc",
                                 hit_load, attempt, &result->entry, &result->lease));
    if (!result->entry)
        return ONCECACHE_MISS;

    Outputs cached = attempt->outputs;
    if (oncecache_should_verify(compile->client, result->key)) {
        hit_verify(attempt, &cached);
        return ONCECACHE_HIT;
    }
    program->hit = take(result->entry);
    program->log = cached.items[OUTPUT_LOG];
    program->lowered = strlist_unpack(&program->arena, cached.items[OUTPUT_NAMES]);
    program->hit_is_current = program->compile_pending = true;
    attempt->code = NVRTC_SUCCESS;
    (void)oncecache_note_loaded(compile->client, result->key);
    return ONCECACHE_HIT;
}

static Status attempt_run(Attempt *attempt) {
    Compile *compile = &attempt->compile;
    FsSnapshot files;
    Status found;

    TRY(request_prepare(compile));
    TRY(found = manifest_find(attempt, &files));
    if (found == ONCECACHE_HIT)
        TRY(found = result_fetch(attempt, &files));
    if (found == ONCECACHE_HIT)
        return ONCECACHE_OK;
    /* Only a fetch of a result counts as a fallback. */
    if (oncecache_lease_cache_unavailable(attempt->manifest.lease)) {
        TRY(key_make(compile, NULL, &attempt->result.key));
        return fetched_fill(compile, &attempt->result, 0);
    }
    TRY(traced_compile(attempt));
    return result_publish(attempt);
}

static void attempt_refuse(Attempt *attempt) {
    const Compile *compile = &attempt->compile;
    const char *reason = refusal_take();
    const char *message = arena_format(compile->arena, "%s", error_message());

    refusal_count(compile->client, reason, path_name(compile->program->name));
    /* These follow from the files that the trace has. Another reason may not hold next time. */
    if (!attempt->manifest.entry && attempt->trace.compile && attempt->trace.failure.status >= 0 &&
        str_matches(reason, REFUSED_TIME_MACRO " " REFUSED_TEMPORARY_PATH))
        (void)manifest_publish(attempt, reason);
    leases_fail(attempt, message);
}

int program_compile(oncecache_client *client, Program *program) {
    AUTO(arena_clear) Arena arena = {0};
    Attempt attempt = {{&arena, client, program}, .code = NOT_COMPILED};

    if (attempt_run(&attempt) < 0)
        attempt_refuse(&attempt);
    fetched_clear(&attempt.result);
    fetched_clear(&attempt.manifest);
    return attempt.code == NOT_COMPILED ? program_compile_plainly(program) : attempt.code;
}
