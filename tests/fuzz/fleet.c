/* What comes from a fleet: as a sealed slot, as one from another version of ours, and as a blob. */
#include "daemon/fleet/slot_txn.h"
#include "daemon/fleet/stream_decoder.h"
#include "proto/message.h"
#include "tests/fuzz/fuzz.h"

static void slot_try(const Pb__Slot *slot, Wish wish, const uint8_t *blob, size_t size) {
    AUTO(unpacker_clear) Unpacker unpacker = {0};
    AUTO(payload_unref) Payload *payload = NULL;
    AUTO(free) uint8_t *packed = NULL;
    Intent intent = {.wants_entry = true, .token = "", .wish = wish, .holder = PB__HOLDER__INIT};
    Decision decision;

    slot_decide(slot, &intent, (Moment){1, 1, size}, &(Sighting){0}, &decision);
    assert(message_pack(&decision.slot, 0, &packed, &(size_t){0}) == ONCECACHE_OK);
    if (decision.outcome != OUTCOME_FOUND || parts_size(PARTS_OF(slot->record->entry)) > MIB)
        return;

    Parts parts = PARTS_OF(slot->record->entry);
    if (unpacker_begin(&unpacker, parts) >= 0 && unpacker_feed(&unpacker, blob, size / 2) >= 0 &&
        unpacker_feed(&unpacker, blob + size / 2, size - size / 2) >= 0 &&
        unpacker_finish(&unpacker, &payload) >= 0)
        assert(parts_check_required(parts, payload->size) == ONCECACHE_OK);
}

/* Two bytes for the slot's size, the slot, and the blob. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    AUTO(message_free) Pb__Slot *slot = NULL;
    AUTO(free) char *text = strndup((const char *)data, size);
    size_t slot_size = size < 2 ? 0 : MIN((size_t)(data[0] | data[1] << 8), size - 2);
    HmacKeys secrets;

    if (hmac_keys_parse(text, &secrets) >= 0)
        assert(hmac_keys_unpack_verified(&secrets, &pb__slot__descriptor, data, size, &slot) < 0);
    if (slot_size > 0 && message_unpack(&pb__slot__descriptor, data + 2, slot_size, &slot) >= 0 &&
        slot_check(slot, &(FleetSpace){"s"}, &(Address){0}) >= 0)
        slot_try(slot, (Wish)(size % (WISH_RELEASE + 1)), data + 2 + slot_size,
                 size - 2 - slot_size);
    return 0;
}
