/*
 * What comes from a fleet: a cell with a bad signature, a signed slot of any content, and a blob.
 */
#include "daemon/fleet/slot_txn.h"
#include "daemon/fleet/stream_decoder.h"
#include "proto/message.h"
#include "tests/fuzz/fuzz.h"

static void slot_try(const Pb__Slot *slot, LeaseOp lease_op, const uint8_t *blob, size_t size) {
    AUTO(stream_decoder_clear) StreamDecoder decoder = {0};
    AUTO(payload_unref) Payload *payload = NULL;
    AUTO(free) uint8_t *packed = NULL;
    SlotRequest request = {
        .wants_entry = true, .token = "", .lease_op = lease_op, .holder = PB__HOLDER__INIT};
    SlotDecision decision;

    slot_decide(slot, &request, (Clocks){1, 1, size}, &(ObservedLease){0}, &decision);
    assert(message_pack(&decision.slot, 0, &packed, &(size_t){0}) == ONCECACHE_OK);
    if (decision.outcome != OUTCOME_FOUND || parts_size(PARTS_OF(slot->record->entry)) > MIB)
        return;

    Parts parts = PARTS_OF(slot->record->entry);
    if (stream_decoder_begin(&decoder, parts) >= 0 &&
        stream_decoder_feed(&decoder, blob, size / 2) >= 0 &&
        stream_decoder_feed(&decoder, blob + size / 2, size - size / 2) >= 0 &&
        stream_decoder_finish(&decoder, &payload) >= 0)
        assert(parts_check_required(parts, payload->size) == ONCECACHE_OK);
}

/* Two bytes for the slot's size, the slot, and the blob. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    AUTO(message_free) Pb__Slot *slot = NULL;
    AUTO(free) char *text = strndup((const char *)data, size);
    size_t slot_size = size < 2 ? 0 : MIN((size_t)(data[0] | data[1] << 8), size - 2);
    HmacKeys hmac_keys;

    if (hmac_keys_parse(text, &hmac_keys) >= 0)
        assert(hmac_keys_unpack_verified(&hmac_keys, &pb__slot__descriptor, data, size, &slot) < 0);
    if (slot_size > 0 && message_unpack(&pb__slot__descriptor, data + 2, slot_size, &slot) >= 0 &&
        slot_check(slot, &(FleetSpace){"s"}, &(Address){0}) >= 0)
        slot_try(slot, (LeaseOp)(size % (LEASE_OP_RELEASE + 1)), data + 2 + slot_size,
                 size - 2 - slot_size);
    return 0;
}
