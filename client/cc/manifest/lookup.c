/*
 * Gets a job's survey, if possible without running a compiler. The manifest is fetched like any
 * entry, so that of many racers one probes and the others wait for what it finds.
 */
#include "client/cc/args/environment.h"
#include "client/cc/aux_entries.h"
#include "client/cc/job.h"
#include "client/cc/manifest/manifest.h"

/* One command has this many manifests, for headers that go back and forth or differ by folder. */
#define SLOTS 4

typedef struct Slot {
    oncecache_key *key;
    oncecache_entry *entry;
    oncecache_lease *lease;
} Slot;

static void slot_clear(Slot *slot) {
    oncecache_lease_free(slot->lease);
    oncecache_entry_free(slot->entry);
    oncecache_key_free(slot->key);
    *slot = (Slot){0};
}

static void slot_clear_cleanup(Slot *slot) {
    slot_clear(slot);
}

/* All that the probes start from, but for the files. The boot stands for the processor. */
static Status facts_gather(Job *job, Words *facts) {
    const Call *call = &job->call;
    const char *source;

    TRY(inputs_look(&job->named, LOOK_AT_CONTENTS, call->source, &source));
    Words command = call_command(job->arena, call, ROLE_OUTPUT | ROLE_RULE_FILE | ROLES_OF_DUMP);
    words_add_all(job->arena, facts,
                  WORDS(boot_id() ? boot_id() : "", source,
                        call_rule_names_output(call) ? call->output : "",
                        arena_format(job->arena, "%zu", command.count)));
    words_add_all(job->arena, facts, command);
    words_add_all(job->arena, facts, environment_for_probes(job->arena));
    return ONCECACHE_OK;
}

static Status slot_fetch(Job *job, Words facts, int number, Slot *slot) {
    Words numbered = {0};

    slot_clear(slot);
    words_add(job->arena, &numbered, arena_format(job->arena, "%d", number));
    words_add_all(job->arena, &numbered, facts);
    TRY(note_key(job->arena, ".manifest", job->call.source, numbered, &slot->key));
    return oncecache_fetch(job->client, slot->key, ONCECACHE_WAIT_DEFAULT, &slot->entry,
                           &slot->lease);
}

static bool manifest_adopt(Job *job, const Manifest *manifest) {
    Inputs inputs = {job->arena, job->client};
    const char *twins;

    if (*manifest->folder && !word_is(manifest->folder, job->folder))
        return false;
    for (size_t i = 0; i < manifest->questions.count; i++) {
        const char *question = manifest->questions.items[i], *answer;
        if (inputs_look(&inputs, (Look)question[0], question + 1, &answer) < 0 ||
            !word_is(answer, manifest->answers.items[i]))
            return false;
    }
    if (inputs_digest_twins(&inputs, &twins) < 0 || !word_is(twins, manifest->twins))
        return false;
    job->survey = manifest->survey;
    job->surveyed = inputs;
    return true;
}

/*
 * Drivers resolve the source's path, to compare it with the output's. Where that met no link it
 * changed nothing, and asking again would make the manifest depend on this folder's existence.
 */
static bool question_is_idle(const Job *job, const char *question, const char *answer) {
    return !(job->survey.traits & TRAIT_OF_THIS_FOLDER) && word_is(answer, ANSWER_NO_LINK) &&
           word_starts_with(question + 1, job->folder);
}

static Bytes manifest_make(const Job *job, const char *twins) {
    Words questions = job->surveyed.questions.words;
    Manifest manifest = {job->survey, job->survey.traits & TRAIT_OF_THIS_FOLDER ? job->folder : "",
                         twins};

    for (size_t i = 0; i < questions.count; i++) {
        const char *answer = job->surveyed.answers[i].text;
        if (question_is_idle(job, questions.items[i], answer))
            continue;
        words_add(job->arena, &manifest.questions, questions.items[i]);
        words_add(job->arena, &manifest.answers, answer);
    }
    return manifest_pack(job->arena, &manifest);
}

static Status survey_anew(Job *job, const Slot *slot) {
    Failure outcome;
    const char *twins;

    failure_keep(&outcome, survey_make(&job->call, &job->surveyed, &job->survey));
    /* The key holds the source's digest, from before the probes. */
    if (outcome.status >= 0)
        failure_keep(&outcome, inputs_recheck(&job->named));
    if (outcome.status >= 0 && boot_id() && !(job->survey.traits & TRAIT_OF_THIS_MOMENT) &&
        inputs_digest_twins(&job->surveyed, &twins) >= 0)
        note_publish(job->client, slot->key, slot->lease, slot->entry, manifest_make(job, twins));
    /* An empty one lets the waiters probe all at once, instead of in turn. */
    else if (slot->lease)
        note_publish(job->client, slot->key, slot->lease, NULL, (Bytes){"", 0});
    return failure_raise(&outcome);
}

Status job_survey(Job *job) {
    AUTO(slot_clear) Slot slot = {0};
    Words facts = {0};
    Manifest manifest;

    TRY(facts_gather(job, &facts));
    for (int number = 0; number < SLOTS; number++) {
        TRY(slot_fetch(job, facts, number, &slot));
        if (slot.lease && slot.lease->reason == PASS_UNAVAILABLE)
            return STATUS_NO_DAEMON;
        if (slot.lease ||
            !manifest_unpack(job->arena, entry_bytes(slot.entry, ONCECACHE_EXECUTABLE), &manifest))
            break;
        if (manifest_adopt(job, &manifest))
            return ONCECACHE_OK;
    }
    return survey_anew(job, &slot);
}
