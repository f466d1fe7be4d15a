#include "daemon/cache/miss_log.h"

#include <uthash.h>
#include <utlist.h>

#include "base/text.h"
#include "daemon/runtime/allocate.h"
#include "proto/bounds.h"
#include "proto/message.h"

/* The workers of a job miss a key at about the same time, so their misses lie close together. */
#define MERGE_DEPTH 32
#define MERGE_WINDOW_MS 60000

typedef struct MissNote {
    Pb__Missed *missed;
    size_t size;
    struct MissNote *prev, *next;
} MissNote;

typedef struct AbsenceNote {
    uint8_t digest[DIGEST_SIZE];
    Pb__Absence absence;
    UT_hash_handle hh;
    char message[];
} AbsenceNote;

static void miss_forget_oldest(Journal *journal) {
    MissNote *oldest = journal->misses;

    DL_DELETE(journal->misses, oldest);
    journal->miss_count--;
    journal->misses_size -= oldest->size;
    message_free(oldest->missed);
    free(oldest);
}

static AbsenceNote *absence_find(const Journal *journal, const uint8_t digest[DIGEST_SIZE]) {
    AbsenceNote *note;
    HASH_FIND(hh, journal->absences, digest, DIGEST_SIZE, note);
    return note;
}

void journal_forget_absence(Journal *journal, const uint8_t digest[DIGEST_SIZE]) {
    AbsenceNote *note = absence_find(journal, digest);

    if (note)
        HASH_DELETE(hh, journal->absences, note);
    free(note);
}

void journal_clear(Journal *journal) {
    while (journal->misses)
        miss_forget_oldest(journal);
    while (journal->absences)
        journal_forget_absence(journal, journal->absences->digest);
}

void journal_note_absence(Journal *journal, const Pb__Absence *absence) {
    size_t capacity = strnlen(absence->message, LABEL_MAX) + 1;
    AbsenceNote *note = allocate(1, sizeof *note + capacity);

    memcpy(note->digest, absence->digest.data, DIGEST_SIZE);
    text_copy_clean(note->message, capacity, absence->message);
    pb__absence__init(&note->absence);
    note->absence.digest = bytes_view(note->digest, DIGEST_SIZE);
    note->absence.cause = absence->cause;
    note->absence.at_ms = absence->at_ms;
    note->absence.message = note->message;

    journal_forget_absence(journal, note->digest);
    if (HASH_COUNT(journal->absences) == JOURNAL_ABSENCES_MAX)
        journal_forget_absence(journal, journal->absences->digest);
    HASH_ADD(hh, journal->absences, digest, DIGEST_SIZE, note);
}

const Pb__Absence *journal_absence(const Journal *journal, const uint8_t digest[DIGEST_SIZE]) {
    const AbsenceNote *note = absence_find(journal, digest);
    return note ? &note->absence : NULL;
}

static bool misses_are_alike(const Pb__Missed *earlier, const Pb__Missed *later) {
    const Pb__Absence none = PB__ABSENCE__INIT;
    const Pb__Absence *left = earlier->absence ? earlier->absence : &none;
    const Pb__Absence *right = later->absence ? later->absence : &none;

    return bytes_equal(earlier->key->digest, later->key->digest) &&
           strcmp(earlier->outcome, later->outcome) == 0 && strcmp(earlier->job, later->job) == 0 &&
           left->cause == right->cause && left->at_ms == right->at_ms &&
           later->at_ms - earlier->at_ms < MERGE_WINDOW_MS;
}

void journal_note_miss(Journal *journal, const Pb__Missed *missed) {
    MissNote *note = journal->misses;

    for (size_t i = 0; i < MIN(journal->miss_count, MERGE_DEPTH); i++) {
        note = note->prev;
        if (misses_are_alike(note->missed, missed)) {
            note->missed->count += missed->count;
            return;
        }
    }
    AUTO(free) MissNote *fresh = NEW(MissNote);
    if (message_clone(missed, &fresh->missed) < 0)
        return;
    fresh->size = pb__missed__get_packed_size(missed);
    journal->miss_count++;
    journal->misses_size += fresh->size;
    note = take(fresh);
    DL_APPEND(journal->misses, note);
    while (journal->miss_count > JOURNAL_MISSES_MAX ||
           journal->misses_size > JOURNAL_MISSES_SIZE_MAX)
        miss_forget_oldest(journal);
}

void journal_describe(const Journal *journal, Scratch *scratch, Pb__History *history) {
    history->misses = SCRATCH_LIST(scratch, journal->miss_count);
    for (const MissNote *note = journal->misses; note; note = note->next)
        history->misses[history->n_misses++] = note->missed;
    history->absences = SCRATCH_LIST(scratch, HASH_COUNT(journal->absences));
    for (AbsenceNote *note = journal->absences; note; note = note->hh.next)
        history->absences[history->n_absences++] = &note->absence;
}
