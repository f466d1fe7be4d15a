#include "client/cli/explain/reason.h"

#include <stdio.h>

#include "client/cli/format/format.h"

/* The sentence is the start, how long before the miss that was, the end, and any message. */
static const struct {
    const char *word, *start, *end;
} absences[] = {
#define CAUSE(name) [PB__ABSENCE__CAUSE__##name]
    CAUSE(EVICTED_FOR_ROOM) = {"evicted", "Evicted", ", to stay within store.max_size"},
    CAUSE(EVICTED_FOR_DISK) = {"evicted", "Evicted",
                               ", as the disk was nearly full (store.min_free)"},
    CAUSE(EVICTED_FOR_QUOTA) = {"evicted", "Evicted", ", to stay within the namespace's quota"},
    CAUSE(EVICTED_BY_GC) = {"evicted", "Evicted", ", by `oncecache gc`"},
    CAUSE(EXPIRED) = {"expired", "Evicted", ", as it was unused for store.max_age"},
    CAUSE(REMOVED) = {"removed", "Removed", ", by "},
    CAUSE(REJECTED) = {"rejected", "Rejected", ", as it would not load: "},
    CAUSE(DAMAGED) = {"damaged", "Dropped", ", as it was damaged on disk"},
    CAUSE(NEVER_WRITTEN) = {"never_written", "Lost", ", as it could not be written to disk"},
    CAUSE(COMPILE_FAILED) = {"compile_failed", "Its compile failed", ": "},
    CAUSE(HOLDER_DIED) = {"holder_died", "The worker that compiled it died", ""},
    CAUSE(HOLDER_GAVE_UP) = {"holder_gave_up", "The worker that compiled it gave up", ""},
    CAUSE(REVOKED) = {"revoked", "Its compile was taken from its worker", ", by "},
    CAUSE(DIFFERED) = {"differed", "Rejected",
                       ", as `run --verify` found that it differed from a fresh compile"},
#undef CAUSE
};

static Readable earlier_readable(const Pb__Missed *missed, uint64_t then_ms) {
    return duration_readable(missed->at_ms - MIN(missed->at_ms, then_ms));
}

static Cause cause_of_absence(const Pb__Missed *missed) {
    const Pb__Absence *absence = missed->absence;
    size_t kind = absence->cause;

    if (kind == PB__ABSENCE__CAUSE__RECOMPILE)
        return (Cause){"recompile", "`run --recompile` ruled out the entry that there was."};
    if (kind >= COUNT_OF(absences) || !absences[kind].word)
        return (Cause){"gone", "Its entry had gone, for a reason that this version does not know."};

    Cause cause = {.word = absences[kind].word};
    snprintf(cause.sentence, sizeof cause.sentence, "%s %s earlier%s%s%s", absences[kind].start,
             earlier_readable(missed, absence->at_ms).text, absences[kind].end, absence->message,
             strchr(absences[kind].end, ':') ? "" : ".");
    return cause;
}

bool miss_is_difference(const Pb__Missed *missed) {
    return strcmp(missed->outcome, "differed") == 0;
}

Cause cause_of(const MissInfo *item) {
    const Pb__Missed *missed = item->missed;
    const Pb__Entry *nearest = item->nearest;

    if (miss_is_difference(missed))
        return (Cause){"differed", "It was a hit, but `run --verify` compiled something else."};
    if (missed->absence)
        return cause_of_absence(missed);
    if (strcmp(missed->outcome, "imported") == 0)
        return (Cause){"imported", "It came from an archive, and has not missed here."};
    if (strcmp(missed->outcome, "downloaded") == 0)
        return (Cause){"downloaded", "It came from the fleet, and was not compiled here."};
    if (!nearest && item->has_namesakes)
        return (Cause){"first_seen", "First seen: the others of this name are other programs."};
    if (!nearest && *missed->key->name)
        return (Cause){"first_seen", "First seen: nothing earlier of this name is known."};
    if (!nearest)
        return (Cause){"first_seen", "First seen."};

    bool compares = nearest->key->n_fields > 0 && missed->key->n_fields > 0;
    Cause cause = {.word = compares ? "differs" : "first_seen", .compares = compares};
    snprintf(cause.sentence, sizeof cause.sentence,
             !compares ? "First seen. %s has this name (%s earlier), but a ready-made key has no "
                         "fields to compare."
             : item->distance.same_run
                 ? "Differs from %s, which the same run compiled (%s earlier):"
                 : "Differs from %s, the nearest of this name (%s earlier):",
             digest_readable(nearest->key->digest).text,
             earlier_readable(missed, nearest->published_ms).text);
    return cause;
}

typedef struct Sentence {
    const char *word, *sentence;
} Sentence;

static const char *sentence_find(const Sentence *sentences, size_t count, const char *word) {
    for (size_t i = 0; i < count; i++)
        if (strcmp(sentences[i].word, word) == 0)
            return sentences[i].sentence;
    return NULL;
}

const char *pass_explain(const Pb__Missed *missed) {
    static const Sentence passes[] = {
        {"no_wait", "Another worker was compiling it, and this one was not allowed to wait."},
        {"deadline", "Another worker was still compiling it when ONCECACHE_WAIT ran out."},
        {"holder_failed", "The compile that it waited for failed, so it compiled for itself."},
        {"holders_died",
         "Two workers died compiling it, so all who had waited compiled for themselves."},
        {"rejected",
         "Two entries of this key would not load, so it is not cached for ten minutes."},
        {"read_only", "This user may not publish in the namespace, so it will miss again."},
    };
    return sentence_find(passes, COUNT_OF(passes), missed->outcome);
}

const char *fleet_explain(const Pb__Missed *missed) {
    static const Sentence answers[] = {
        {"absent", "The fleet did not have it either."},
        {"compiling", "It was being compiled elsewhere, and no entry came of that in time."},
        {"down", "The fleet was down, and may have had it."},
        {"busy", "The fleet was too busy with this host's other keys, and may have had it."},
        {"failed", "The fleet's engine refused a request for this key, and may have had it."},
        {"refused",
         "What the fleet had was forged, moved, damaged, or signed with another secret."},
        {"incomplete", "The fleet's engine had evicted a part of it."},
        {"unshared", "The fleet was not asked, as this namespace is not shared with other hosts."},
    };
    return sentence_find(answers, COUNT_OF(answers), missed->fleet);
}
