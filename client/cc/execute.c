/* Gets a job its result: replays an entry, or runs the compiler and publishes what it made. */
#include <sys/wait.h>

#include "base/clock.h"
#include "base/files.h"
#include "client/cc/aux_entries.h"
#include "client/cc/job.h"
#include "client/cc/location.h"
#include "client/cc/output/capture.h"
#include "client/cc/output/path_scan.h"
#include "client/cc/uncacheable.h"
#include "client/common/child.h"
#include "client/common/command.h"
#include "client/common/output.h"
#include "client/common/output_lock.h"
#include "client/lib/draft.h"

/* An entry's parts, beside the output. Each is left out if it is empty. */
#define PART_OUT "stdout"
#define PART_ERR "stderr"
#define PART_PATHS "paths" /* the publisher's, for the messages */
#define PART_BINDINGS "bindings"

typedef struct Delivery {
    Job *job;
    Place place;
    oncecache_key *key;
    oncecache_key *bindings_key; /* of a note that repeats the usual entry's bindings */
    bool apart;
    oncecache_entry *entry;
    oncecache_lease *lease;
    OutputLock output_lock;

    const char *written; /* where the compiler puts the output */
    Printed printed;
    uint64_t compile_ns;
} Delivery;

static void delivery_clear_cleanup(Delivery *delivery) {
    output_lock_release(&delivery->output_lock);
    oncecache_lease_free(delivery->lease);
    oncecache_entry_free(delivery->entry);
    oncecache_key_free(delivery->bindings_key);
    oncecache_key_free(delivery->key);
}

static bool entry_fits(const Delivery *delivery, const oncecache_entry *entry, const char *part) {
    return place_fits(delivery->job->arena, &delivery->place, entry_bytes(entry, part));
}

/* The entry's own bindings decide. The note only spares the counters a hit that is of no use. */
static Status entry_fetch(Delivery *delivery) {
    AUTO(oncecache_entry_free) oncecache_entry *note = NULL;
    Job *job = delivery->job;

    TRY(place_key(job, &delivery->place, false, &delivery->key));
    TRY(note_key(job->arena, "bindings", job->call.source, WORDS(oncecache_key_hex(delivery->key)),
                 &delivery->bindings_key));
    if (oncecache_lookup(job->client, delivery->bindings_key, &note) != ONCECACHE_HIT ||
        entry_fits(delivery, note, ONCECACHE_EXECUTABLE)) {
        TRY(oncecache_fetch(job->client, delivery->key, ONCECACHE_WAIT_DEFAULT, &delivery->entry,
                            &delivery->lease));
        if (!delivery->entry || entry_fits(delivery, delivery->entry, PART_BINDINGS))
            return ONCECACHE_OK;
        oncecache_entry_free(take(delivery->entry));
    }
    delivery->apart = true;
    oncecache_key_free(take(delivery->key));
    TRY(place_key(job, &delivery->place, true, &delivery->key));
    return oncecache_fetch(job->client, delivery->key, ONCECACHE_WAIT_DEFAULT, &delivery->entry,
                           &delivery->lease);
}

/* A compiler does not fail for a message that nobody reads. */
static void printed_show(Printed printed) {
    (void)stream_write(STDOUT_FILENO, "a message", printed.out.data, printed.out.size);
    (void)stream_write(STDERR_FILENO, "a message", printed.err.data, printed.err.size);
}

static Status entry_replay(const Delivery *delivery) {
    const Job *job = delivery->job;
    const oncecache_entry *entry = delivery->entry;
    Words theirs = words_unpack(job->arena, entry_bytes(entry, PART_PATHS));

    if (job->call.rule_file)
        TRY(output_replace(job->call.rule_file, job->survey.rule, strlen(job->survey.rule), false));
    TRY(output_write_part(job->call.output, entry, ONCECACHE_EXECUTABLE));
    printed_show((Printed){
        messages_relocate(job->arena, entry_bytes(entry, PART_OUT), theirs, job->survey.paths),
        messages_relocate(job->arena, entry_bytes(entry, PART_ERR), theirs, job->survey.paths),
    });
    /* `oncecache run` says this once, for all of its compiles. */
    if ((job->call.roles & ROLE_DUMP) && !getenv("ONCECACHE_JOB"))
        say("%s came from the cache; `oncecache dump %.12s DIR` writes its intermediate files",
            job->call.output, oncecache_key_hex(delivery->key));
    return ONCECACHE_OK;
}

static void command_add_dump(Delivery *delivery, Words *command, const char *folder) {
    Arena *arena = delivery->job->arena;
    const Call *call = &delivery->job->call;

    if (call->family == FAMILY_NVCC) {
        words_add_all(arena, command, WORDS("--keep", "--keep-dir", folder));
        return;
    }
    /* gcc and clang agree on one way to send their files elsewhere: beside the output. */
    delivery->written = arena_format(arena, "%s/%s", folder, path_name(call->output));
    words_add_all(arena, command, WORDS("-save-temps=obj", "-o", delivery->written));
    if (call->rule_file && !(call->roles & ROLE_RULE_FILE))
        words_add_all(arena, command, WORDS("-MF", call->rule_file));
    if (call->rule_file && !(call->roles & ROLE_RULE_TARGET))
        words_add_all(arena, command, WORDS("-MQ", call->output));
}

/* The user's own, except that only a lease holder dumps, and into the lease's folder. */
static char **command_make(Delivery *delivery) {
    Job *job = delivery->job;
    const char *folder = oncecache_lease_dump_folder(delivery->lease, DUMP_LABEL);
    Words given = {(const char **)job->command}, command = {0};

    while (given.items[given.count])
        given.count++;
    bool moves_dumps = (job->call.roles & ROLE_DUMP) && delivery->lease->reason != PASS_UNAVAILABLE;
    if (moves_dumps)
        given = call_command(job->arena, &job->call,
                             ROLES_OF_DUMP |
                                 (folder && job->call.family == FAMILY_GCC ? ROLE_OUTPUT : 0));

    words_add(job->arena, &command, given.items[0]);
    /* It prints into a pipe of ours, and cannot see the terminal. A later flag overrides this. */
    if (delivery->place.on_terminal)
        words_add(job->arena, &command, "-fdiagnostics-color=always");
    words_add_all(job->arena, &command, (Words){given.items + 1, given.count - 1});
    delivery->written = job->call.output;
    if (moves_dumps && folder)
        command_add_dump(delivery, &command, folder);
    return (char **)command.items;
}

static Status compiler_run(Delivery *delivery, Ending *ending) {
    AUTO(transcript_close) Transcript transcript;
    uint64_t began_ns = clock_ns(CLOCK_MONOTONIC);

    TRY(transcript_open(&transcript));
    TRY(child_run_into(command_make(delivery), transcript.out.theirs, transcript.err.theirs,
                       ending));
    delivery->compile_ns = clock_ns(CLOCK_MONOTONIC) - began_ns;
    delivery->printed = transcript_finish(&transcript, delivery->job->arena);
    printed_show(delivery->printed);
    return ONCECACHE_OK;
}

static Status output_move_from_dumps(const Delivery *delivery) {
    const Job *job = delivery->job;
    Bytes output;

    if (delivery->written == job->call.output)
        return ONCECACHE_OK;
    TRY(arena_read_path(job->arena, delivery->written, &output));
    unlink(delivery->written);
    return output_replace(job->call.output, output.data, output.size,
                          job->call.mode == MODE_SHARED);
}

/* The compile's own list of what it read must be the one that the probes gave. */
static Status rule_check(const Job *job) {
    Bytes rule;

    if (!job->call.rule_file)
        return ONCECACHE_OK;
    TRY(arena_read_path(job->arena, job->call.rule_file, &rule));
    if (!word_is(rule.data, job->survey.rule))
        return refuse(REFUSAL_HIDDEN_INPUT, "%s is not what was foreseen", job->call.rule_file);
    return ONCECACHE_OK;
}

/* Where the probes were not watched, only a new survey can show that a header is now shadowed. */
static Status survey_recheck(Job *job) {
    Inputs inputs = {job->arena, job->client};
    Survey now;

    TRY(inputs_recheck(&job->named));
    TRY(inputs_recheck(&job->surveyed));
    if (!(job->survey.traits & TRAIT_OF_THIS_MOMENT))
        return ONCECACHE_OK;
    TRY(survey_make(&job->call, &inputs, &now));
    for (Field field = 0; field < FIELD_COUNT; field++)
        if (!word_is(now.digests[field], job->survey.digests[field]))
            return refuse(REFUSAL_INPUT_CHANGED, "%s became %s during the compile",
                          job->survey.texts[field], now.texts[field]);
    return ONCECACHE_OK;
}

static Status part_add(oncecache_draft *draft, const char *name, Bytes bytes) {
    return bytes.size > 0 ? oncecache_draft_add(draft, name, bytes.data, bytes.size) : ONCECACHE_OK;
}

static Bytes printed_join(Arena *arena, Printed printed) {
    size_t size = printed.out.size + printed.err.size;
    char *all = arena_allocate(arena, size + 1);

    memcpy(mempcpy(all, printed.out.data, printed.out.size), printed.err.data, printed.err.size);
    return (Bytes){all, size};
}

static Status draft_fill(Delivery *delivery, oncecache_draft *draft, Bytes *bindings) {
    Job *job = delivery->job;
    Bytes messages = printed_join(job->arena, delivery->printed);
    Bytes output;

    TRY(oncecache_draft_add_file(draft, ONCECACHE_EXECUTABLE, job->call.output));
    TRY(arena_read_path(job->arena, job->call.output, &output));
    if (output_lock_check(&delivery->output_lock) < 0)
        return refuse(REFUSAL_OUTPUT_SHARED, "%s", error_message());
    TRY(printed_require_whole(delivery->printed, job->call.compiler));
    TRY(rule_check(job));
    TRY(survey_recheck(job));

    TRY(place_bind(job, &delivery->place, output, messages, bindings));
    TRY(part_add(draft, PART_BINDINGS, *bindings));
    TRY(part_add(draft, PART_OUT, delivery->printed.out));
    TRY(part_add(draft, PART_ERR, delivery->printed.err));
    if (messages.size > 0)
        TRY(part_add(draft, PART_PATHS, words_pack(job->arena, job->survey.paths)));
    oncecache_draft_set_compile_ns(draft, delivery->compile_ns);
    return ONCECACHE_OK;
}

static void result_publish(Delivery *delivery) {
    AUTO(oncecache_draft_free) oncecache_draft *draft = NULL;
    Bytes bindings;

    bool ready = oncecache_draft_new(&draft) >= 0 && draft_fill(delivery, draft, &bindings) >= 0;
    output_lock_release(&delivery->output_lock);
    if (!ready) {
        const char *message = arena_format(delivery->job->arena, "%s", error_message());
        job_count_uncached(delivery->job);
        oncecache_lease_fail(delivery->lease, message);
    } else if (oncecache_lease_publish(delivery->lease, draft) == ONCECACHE_OK &&
               bindings.size > 0 && !delivery->apart) {
        note_publish(delivery->job->client, delivery->bindings_key, NULL, NULL, bindings);
    }
}

static int compile(Delivery *delivery) {
    const Job *job = delivery->job;
    Ending ending;

    TRY(compiler_run(delivery, &ending));
    /* One that was told to stop may report success for half a file. */
    if (ending.wait_status == 0 && !ending.interrupted) {
        TRY(output_move_from_dumps(delivery));
        result_publish(delivery);
        return EXIT_DONE;
    }
    output_lock_release(&delivery->output_lock);
    /* A killed compiler takes us with it, lease in hand, so the next waiter takes over. */
    int exit_status = child_end_alike(ending.wait_status);
    if (!WIFSIGNALED(ending.wait_status) && !ending.interrupted)
        oncecache_lease_fail(delivery->lease, arena_format(job->arena, "%s exited with status %d",
                                                           job->call.compiler, exit_status));
    return exit_status;
}

int job_deliver(Job *job) {
    AUTO(delivery_clear) Delivery delivery = {job, place_find(job), .output_lock.fd = -1};

    if ((job->call.roles & ROLE_DUMP) && (job->survey.traits & TRAIT_NAMES_TEMPS))
        return refuse(REFUSAL_UNKNOWN_FLAG,
                      "with -save-temps, the output would name a dump folder");
    TRY(entry_fetch(&delivery));
    output_lock_acquire(&delivery.output_lock, job->call.output, delivery.lease != NULL);
    if (delivery.lease)
        return compile(&delivery);
    TRY(entry_replay(&delivery));
    return EXIT_DONE;
}
