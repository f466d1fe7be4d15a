/*
 * What `oncecache explain` needs, and the store cannot tell: a namespace's latest misses, and why
 * the keys that have no entry now lost theirs. Both are bounded, and forget the oldest first.
 */
#pragma once

#include "daemon/runtime/scratch.h"
#include "proto/digest.h"
#include "store.pb-c.h"

#define JOURNAL_MISSES_MAX 1000
#define JOURNAL_MISSES_SIZE_MAX (2 * MIB)
#define JOURNAL_ABSENCES_MAX 8192

typedef struct Journal {
    struct MissNote *misses;
    size_t miss_count, misses_size;
    struct AbsenceNote *absences;
} Journal;

void journal_clear(Journal *journal);

/* Copies it. Its digest has DIGEST_SIZE bytes. */
void journal_note_absence(Journal *journal, const Pb__Absence *absence);
/* The key has an entry again. */
void journal_forget_absence(Journal *journal, const uint8_t digest[DIGEST_SIZE]);
/* Borrowed, or NULL. */
const Pb__Absence *journal_absence(const Journal *journal, const uint8_t digest[DIGEST_SIZE]);

/* Copies it, or counts it with a recent one like it. Its key has been vetted. */
void journal_note_miss(Journal *journal, const Pb__Missed *missed);

/* Sets the misses and the absences, which it borrows from the journal. */
void journal_describe(const Journal *journal, Scratch *scratch, Pb__History *history);
