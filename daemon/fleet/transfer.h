/* An entry's streams on their way between the store and the engine, compressed as they are stored.
 */
#pragma once

#include "daemon/fleet/object_names.h"
#include "daemon/store/entry.h"
#include "store.pb-c.h"

typedef struct Cargo {
    Engine *engine;
    const FleetSpace *space;
    const Pb__Record *record;
    /* For each piece; and with 0 once one that came has been unpacked. An error ends the transfer.
     */
    Status (*progress)(void *context, uint64_t bytes);
    void *context;
} Cargo;

/* LOCAL_FAULT where the store no longer has the stream. */
Status cargo_send_parts(const Cargo *cargo, Database *database);
Status cargo_send_attachments(const Cargo *cargo, Database *database);

/* OK, MISS if the engine has lost some of it, DAMAGED, LOCAL_FAULT, or the engine's error. */
Status cargo_fetch_parts(const Cargo *cargo, Payload **payload);
Status cargo_fetch_attachments(const Cargo *cargo, Attached **attached);

/* As far as it can. */
void cargo_remove(const Cargo *cargo);
