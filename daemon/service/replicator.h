/*
 * Between the lease table and the fleet. Each key that this host has business with has one errand,
 * which makes one visit at a time: so a miss asks the fleet once, however many workers wait.
 *
 * The table stays in charge of this host's workers. While another host compiles, they wait in it
 * behind no holder; while one of them compiles, the errand holds the fleet's lease for it.
 */
#pragma once

#include "daemon/fleet/fleet.h"
#include "daemon/fleet/rules/slot.h"
#include "daemon/store/entry.h"

struct Service;
typedef struct Errand Errand;

typedef struct Errands {
    struct Service *service;
    Fleet *fleet; /* NULL without a fleet.url, and then none of these does anything */
    Errand *table;
    size_t owing;     /* errands with an upload or a tombstone to deliver */
    size_t uploading; /* of those, on their way now */
    size_t routines;  /* on their way to the fleet */
    uv_timer_t tick;
} Errands;

/* A request that waits for the fleet's first answer. */
typedef struct Asker {
    /*
     * `answer` is NULL if an entry has come, and the asker should look again. Otherwise it is a
     * word for the journal, and the asker goes on as if there were no fleet.
     */
    void (*done)(struct Asker *asker, const char *answer);
    const char *token;
    bool wants_lease, wants_attachments;
    bool refreshes; /* the fleet's entry is to take the place of another that this host has */
    uint64_t since;
    uint32_t pid;
    struct Asker *prev, *next;
} Asker;

Status errands_open(Errands *errands, struct Service *service);
/* Gives what is owed a little time, and ends all. */
void errands_close(Errands *errands);

/* The keys that the fleet has yet to hear about. Needs a fleet. */
size_t errands_owed(const Errands *errands);

/* NULL if the asker will hear later; else the answer, at once. */
const char *errands_ask(Errands *errands, const Address *address, Asker *asker);

/* News from this host. `replaced` may be NULL, and `named`, the id that it replaces, empty. */
void errands_resumed(Errands *errands, const Address *address);
void errands_lease_ended(Errands *errands, const Address *address, unsigned deaths,
                         const char *failure);
void errands_published(Errands *errands, const Entry *entry, const Entry *replaced,
                       ProtobufCBinaryData named);
void errands_saved(Errands *errands, const Address *address);
void errands_bury(Errands *errands, const Address *address, const uint8_t id[ONCECACHE_ID_SIZE]);

/*
 * Buries the entry and, with `any_id`, whichever the fleet has. True if the witness will hear
 * later: NULL once the fleet has that, or else why not.
 */
bool errands_remove(Errands *errands, const Entry *entry, bool any_id, Asker *witness);

/* The worker on another host that this key's waiters wait for, or NULL. */
const Pb__Holder *errands_awaited(const Errands *errands, const Address *address, uint64_t *for_ms);
