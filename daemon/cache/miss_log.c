#include "daemon/cache/miss_log.h"

#include <assert.h>
#include <uthash.h>
#include <utlist.h>

#include "base/text.h"
#include "daemon/runtime/allocate.h"
#include "proto/bounds.h"
#include "proto/message.h"

/* A job's workers miss a key at about the same time, so only the latest misses are merged. */
#define MERGE_DEPTH 32
#define MERGE_WINDOW_MS 60000

typedef struct MissItem {
    Pb__Missed *missed;
    size_t size;
    struct MissItem *prev, *next;
} MissItem;

typedef struct AbsenceItem {
    uint8_t digest[DIGEST_SIZE];
    Pb__Absence absence;
    UT_hash_handle hh;
    char message[];
} AbsenceItem;

static void miss_forget_oldest(MissLog *miss_log) {
    MissItem *oldest = miss_log->misses;

    assert(miss_log->miss_count > 0 && miss_log->misses_size >= oldest->size);
    DL_DELETE(miss_log->misses, oldest);
    miss_log->miss_count--;
    miss_log->misses_size -= oldest->size;
    message_free(oldest->missed);
    free(oldest);
}

static AbsenceItem *absence_find(const MissLog *miss_log, const uint8_t digest[DIGEST_SIZE]) {
    AbsenceItem *item;
    HASH_FIND(hh, miss_log->absences, digest, DIGEST_SIZE, item);
    return item;
}

void miss_log_forget_absence(MissLog *miss_log, const uint8_t digest[DIGEST_SIZE]) {
    AbsenceItem *item = absence_find(miss_log, digest);

    if (item)
        HASH_DELETE(hh, miss_log->absences, item);
    free(item);
}

void miss_log_clear(MissLog *miss_log) {
    while (miss_log->misses)
        miss_forget_oldest(miss_log);
    while (miss_log->absences)
        miss_log_forget_absence(miss_log, miss_log->absences->digest);
}

void miss_log_record_absence(MissLog *miss_log, const Pb__Absence *absence) {
    size_t capacity = strnlen(absence->message, LABEL_MAX) + 1;
    AbsenceItem *item = allocate(1, sizeof *item + capacity);

    assert(absence->digest.len == DIGEST_SIZE);
    memcpy(item->digest, absence->digest.data, DIGEST_SIZE);
    text_copy_clean(item->message, capacity, absence->message);
    pb__absence__init(&item->absence);
    item->absence.digest = bytes_view(item->digest, DIGEST_SIZE);
    item->absence.cause = absence->cause;
    item->absence.at_ms = absence->at_ms;
    item->absence.message = item->message;

    miss_log_forget_absence(miss_log, item->digest);
    if (HASH_COUNT(miss_log->absences) == MISS_LOG_ABSENCES_MAX)
        miss_log_forget_absence(miss_log, miss_log->absences->digest);
    HASH_ADD(hh, miss_log->absences, digest, DIGEST_SIZE, item);
}

const Pb__Absence *miss_log_absence(const MissLog *miss_log, const uint8_t digest[DIGEST_SIZE]) {
    const AbsenceItem *item = absence_find(miss_log, digest);
    return item ? &item->absence : NULL;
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

void miss_log_record_miss(MissLog *miss_log, const Pb__Missed *missed) {
    MissItem *item = miss_log->misses;

    for (size_t i = 0; i < MIN(miss_log->miss_count, MERGE_DEPTH); i++) {
        item = item->prev;
        if (misses_are_alike(item->missed, missed)) {
            item->missed->count += missed->count;
            return;
        }
    }
    AUTO(free) MissItem *fresh = NEW(MissItem);
    if (message_clone(missed, &fresh->missed) < 0)
        return;
    fresh->size = pb__missed__get_packed_size(missed);
    miss_log->miss_count++;
    miss_log->misses_size += fresh->size;
    item = take(fresh);
    DL_APPEND(miss_log->misses, item);
    while (miss_log->miss_count > MISS_LOG_MISSES_MAX ||
           miss_log->misses_size > MISS_LOG_MISSES_SIZE_MAX)
        miss_forget_oldest(miss_log);
}

void miss_log_describe(const MissLog *miss_log, Arena *arena, Pb__History *history) {
    history->misses = ARENA_LIST(arena, miss_log->miss_count);
    for (const MissItem *item = miss_log->misses; item; item = item->next)
        history->misses[history->n_misses++] = item->missed;
    history->absences = ARENA_LIST(arena, HASH_COUNT(miss_log->absences));
    for (AbsenceItem *item = miss_log->absences; item; item = item->hh.next)
        history->absences[history->n_absences++] = &item->absence;
}
