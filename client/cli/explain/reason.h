/* Why a fetch missed, and what the worker then did: as a word for scripts, and as a sentence. */
#pragma once

#include "client/cli/explain/search.h"

typedef struct Cause {
    const char *word;
    char sentence[512];
    bool compares; /* the differences from the nearest entry belong after it */
} Cause;

/* Whether the record is not of a miss, but of a hit that `run --verify` found to be wrong. */
bool miss_is_difference(const Pb__Missed *missed);

Cause cause_of(const MissInfo *item);

/* NULL unless the fetch passed. */
const char *pass_explain(const Pb__Missed *missed);

/* NULL where there is no fleet. */
const char *fleet_explain(const Pb__Missed *missed);
