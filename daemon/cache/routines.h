/*
 * Which keys a job used when it last ran, and in what order. A routine is only ever a hint for
 * what to bring in early: a wrong one wastes some work, and changes no answer.
 */
#pragma once

#include "proto/digest.h"
#include "store.pb-c.h"

#define ROUTINES_MAX 32
#define ROUTINE_KEYS_MAX 1024

/* Distinct keys, in order. Those that find no room are left out. */
typedef struct KeyList {
    size_t count;
    uint8_t digests[ROUTINE_KEYS_MAX][DIGEST_SIZE];
    uint64_t sizes[ROUTINE_KEYS_MAX];
} KeyList;

/* Whether that made it longer. */
bool key_list_add(KeyList *list, const uint8_t digest[DIGEST_SIZE], uint64_t size);

/* Adds the keys whose entries fit in `*room`, and takes them off it. `routine` may be NULL. */
void key_list_add_routine(KeyList *list, const Pb__Routine *routine, uint64_t *budget);

/*
 * Whether what a run has used should take the place of a routine, or of NULL. A run that has used
 * nothing new may just have ended early, so it does so only if that was far less.
 */
bool routine_is_outdated(const Pb__Routine *routine, const KeyList *used, bool ended);

bool routine_is_sound(const Pb__Routine *routine);

/* Of one namespace. */
typedef struct Routines {
    Pb__Routine *items[ROUTINES_MAX]; /* least recently run first */
    size_t count;
} Routines;

/* Counts as a run of it. NULL if it is not known. */
const Pb__Routine *routines_find(Routines *routines, ProtobufCBinaryData name);

/* Keeps a copy, in place of one with that name or else of the oldest. */
void routines_keep(Routines *routines, const Pb__Routine *routine);
void routines_clear(Routines *routines);
