/*
 * What `oncecache explain` needs and the store cannot tell: a namespace's latest misses, and its
 * absences, which say why a key has no entry (evicted, rejected, compile failed...). Both are
 * bounded, and forget the oldest first.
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

/* Copies the absence, in place of any earlier one of its key. */
void miss_log_record_absence(MissLog *miss_log, const Pb__Absence *absence);
/* Call it when the key has an entry again. */
void miss_log_forget_absence(MissLog *miss_log, const uint8_t digest[DIGEST_SIZE]);
/* Borrowed, or NULL. */
const Pb__Absence *miss_log_absence(const MissLog *miss_log, const uint8_t digest[DIGEST_SIZE]);

/* Copies the miss, or merges it into a recent one like it. Its key must have been validated. */
void miss_log_record_miss(MissLog *miss_log, const Pb__Missed *missed);

/* Sets the misses and absences of `history`, which borrows them from the log. */
void miss_log_describe(const MissLog *miss_log, Arena *arena, Pb__History *history);
