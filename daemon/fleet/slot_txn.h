/* One transaction on a key's slot: read it, decide, transfer the entry, and compare-and-swap. */
#pragma once

#include "daemon/fleet/fleet.h"
#include "daemon/fleet/rules/slot.h"
#include "daemon/store/entry.h"

typedef struct SlotTxn {
    IoJob io_job;

    /* Input, set on the loop thread. */
    Fleet *fleet;
    Address address;
    SlotRequest request; /* its pointers point into this struct */
    bool is_upload;
    bool wants_attachments, refreshes; /* see FleetWaiter */
    EntryId upload_id, lease_token;
    char token[WORD_MAX + 1], failure[REMARK_MAX + 1];
    ObservedLease observed; /* also an output */
    /* Copies of the fleet's, which the loop thread may change meanwhile. */
    HmacKeys hmac_keys;
    bool conditional;

    /* Output, set on the I/O thread. */
    FleetSpace space;
    SlotOutcome outcome;
    Entry *entry;       /* for FOUND: the download, with its required parts */
    Pb__Holder *holder; /* for BUSY */
    char *message;      /* for FAILED */
    bool refused;       /* something was forged, moved or damaged */
    bool incomplete;    /* the engine had lost some of an entry */
    bool upload_gone;   /* the entry to upload has left the store */
    uint64_t bytes_in, bytes_out;
} SlotTxn;

/* The caller fills in the rest, and sends it with fleet_send(). */
SlotTxn *slot_txn_new(Fleet *fleet, const Address *address, const EntryId *lease_token);
void slot_txn_free(SlotTxn *txn);
DEFINE_CLEANUP(SlotTxn *, slot_txn_free)

/* Checks that a slot with a valid signature belongs to this key, and is well formed. */
Status slot_check(const Pb__Slot *slot, const FleetSpace *space, const Address *address);
