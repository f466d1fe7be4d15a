/* Finds the misses that `explain` was asked about, and for each the entry to compare it with. */
#pragma once

#include "base/vector.h"
#include "client/cli/explain/nearest.h"
#include "client/lib/client.h"

typedef struct MissInfo {
    Pb__Missed *missed;
    Pb__Entry *current; /* the key's entry now, or NULL */
    Summary summary;    /* of that entry */
    uint64_t run_began_ms;
    Pb__Entry *nearest; /* of that name, from before the miss; or NULL */
    Distance distance;
    /* While the search goes on, the nearest of those that the miss's run uses is kept apart. */
    Pb__Entry *in_use;
    Distance in_use_distance;
    bool has_namesakes; /* that are other programs */
} MissInfo;

typedef struct MissList {
    Vector misses;  /* oldest first */
    size_t earlier; /* misses past the limit */
} MissList;

/* `topic` is the start of a key, a name or a pattern; or NULL for all. */
Status miss_list_find(oncecache_client *client, const char *topic, uint64_t limit,
                      MissList *miss_list);
void miss_list_clear_cleanup(MissList *miss_list);
