/*
 * What `oncecache explain` needs, and the store cannot tell: a namespace's latest misses, and why
 * the keys that have no entry now lost theirs. Both are bounded, and forget the oldest first.
 */
#pragma once

#include "base/arena.h"
#include "proto/digest.h"
#include "store.pb-c.h"

#define MISS_LOG_MISSES_MAX 1000
#define MISS_LOG_MISSES_SIZE_MAX (2 * MIB)
#define MISS_LOG_ABSENCES_MAX 8192

typedef struct MissLog {
    struct MissItem *misses;
    size_t miss_count, misses_size;
    struct AbsenceItem *absences;
} MissLog;

void miss_log_clear(MissLog *miss_log);

/* Copies it. Its digest has DIGEST_SIZE bytes. */
void miss_log_record_absence(MissLog *miss_log, const Pb__Absence *absence);
/* The key has an entry again. */
void miss_log_forget_absence(MissLog *miss_log, const uint8_t digest[DIGEST_SIZE]);
/* Borrowed, or NULL. */
const Pb__Absence *miss_log_absence(const MissLog *miss_log, const uint8_t digest[DIGEST_SIZE]);

/* Copies it, or counts it with a recent one like it. Its key has been vetted. */
void miss_log_record_miss(MissLog *miss_log, const Pb__Missed *missed);

/* Sets the misses and the absences, which it borrows from the journal. */
void miss_log_describe(const MissLog *miss_log, Arena *arena, Pb__History *history);
