/* One visit to a key's slot: read it, decide, move the bytes, and write it unless another came
 * between. */
#pragma once

#include "daemon/fleet/fleet.h"
#include "daemon/fleet/rules/slot.h"
#include "daemon/store/entry.h"

typedef struct SlotTxn {
    IoJob io_job;

    /* What the loop asks for. */
    Fleet *fleet;
    Address address;
    SlotRequest request; /* its texts and bytes lie in this */
    bool is_upload, wants_attachments, refreshes;
    EntryId upload_id, lease_token;
    char token[WORD_MAX + 1], failure[REMARK_MAX + 1];
    ObservedLease observed; /* comes back changed */
    HmacKeys hmac_keys;
    bool conditional;

    /* What came of it. */
    FleetSpace space;
    SlotOutcome outcome;
    Entry *entry;       /* FOUND: with its required parts */
    Pb__Holder *holder; /* BUSY */
    char *message;      /* FAILED */
    bool refused;       /* something was forged, moved or damaged */
    bool incomplete;    /* the engine had lost some of an entry */
    bool upload_gone;   /* it has left the store */
    uint64_t bytes_in, bytes_out;
} SlotTxn;

/* The caller fills in the rest, and sends it with fleet_send(). */
SlotTxn *slot_txn_new(Fleet *fleet, const Address *address, const EntryId *lease_token);
void slot_txn_free(SlotTxn *txn);
DEFINE_CLEANUP(SlotTxn *, slot_txn_free)

/* Whether a slot that has been opened is this key's, and can be used as it is. */
Status slot_check(const Pb__Slot *slot, const FleetSpace *space, const Address *address);
