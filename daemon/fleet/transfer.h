/* An entry's streams on their way between the store and the engine, compressed as they are stored.
 */
#pragma once

#include "daemon/fleet/object_names.h"
#include "daemon/store/entry.h"
#include "store.pb-c.h"

typedef struct Transfer {
    Engine *engine;
    const FleetSpace *space;
    const Pb__Record *record;
    /* For each piece; and with 0 once one that came has been unpacked. An error ends the transfer.
     */
    Status (*progress)(void *context, uint64_t bytes);
    void *context;
} Transfer;

/* LOCAL_FAULT where the store no longer has the stream. */
Status transfer_upload_parts(const Transfer *transfer, Database *database);
Status transfer_upload_attachments(const Transfer *transfer, Database *database);

/* OK, MISS if the engine has lost some of it, DAMAGED, LOCAL_FAULT, or the engine's error. */
Status transfer_download_parts(const Transfer *transfer, Payload **payload);
Status transfer_download_attachments(const Transfer *transfer, Attached **attached);

/* As far as it can. */
void transfer_remove(const Transfer *transfer);
