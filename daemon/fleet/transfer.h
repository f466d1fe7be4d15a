/*
 * Uploads and downloads an entry's blobs. A blob is one of the store's streams, compressed as it is
 * on disk, so an upload compresses nothing. A download is decompressed and checked against the
 * record's digests as it arrives. All of this blocks, and runs on an I/O thread.
 */
#pragma once

#include "daemon/fleet/object_names.h"
#include "daemon/store/entry.h"
#include "store.pb-c.h"

typedef struct Transfer {
    EngineConn *conn;
    const FleetSpace *space;
    const Pb__Record *record;
    /*
     * Called with the size of each piece, and again with 0 once a downloaded piece has been
     * decoded. An error ends the transfer.
     */
    Status (*progress)(void *context, uint64_t bytes);
    void *context;
} Transfer;

/* LOCAL_FAULT if the store no longer has the parts. Attachments that it has lost are skipped. */
Status transfer_upload_parts(const Transfer *transfer, Database *database);
Status transfer_upload_attachments(const Transfer *transfer, Database *database);

/* OK, MISS if the engine has lost some of it, DAMAGED, LOCAL_FAULT, or the engine's error. */
Status transfer_download_parts(const Transfer *transfer, Payload **payload);
Status transfer_download_attachments(const Transfer *transfer, Attached **attached);

/* Deletes the record's blobs. Errors are ignored: the engine expires what is left behind. */
void transfer_remove(const Transfer *transfer);
