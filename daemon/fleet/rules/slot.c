/*
 * slot_decide() starts from a copy of the old slot, and changes it in this order:
 *
 * 1. Drop expired tombstones, add the request's, and drop the record if it has a tombstone, could
 *    not be downloaded, or is purged.
 * 2. Publish the upload; or else report a record that suits the request; or else take, renew or
 *    wait for the lease.
 * 3. Release our lease, unless step 2 has just taken or renewed it.
 */
#include "daemon/fleet/rules/slot.h"

#include <assert.h>

#include "proto/message.h"

void tombstones_add(PendingTombstones *tombstones, const uint8_t id[ONCECACHE_ID_SIZE]) {
    if (tombstones_contain(tombstones, bytes_view(id, ONCECACHE_ID_SIZE)))
        return;
    /*
     * When full, forget one from the middle. After a long outage the fleet has one of the oldest
     * entries, and otherwise one of the newest.
     */
    if (tombstones->count == TOMBSTONES_MAX) {
        const size_t middle = TOMBSTONES_MAX / 2;
        memmove(tombstones->ids + middle, tombstones->ids + middle + 1,
                (--tombstones->count - middle) * sizeof *tombstones->ids);
    }
    assert(tombstones->count < TOMBSTONES_MAX);
    memcpy(tombstones->ids[tombstones->count++].bytes, id, ONCECACHE_ID_SIZE);
}

bool tombstones_contain(const PendingTombstones *tombstones, ProtobufCBinaryData id) {
    for (size_t i = 0; i < tombstones->count; i++)
        if (bytes_equal(id_view(&tombstones->ids[i]), id))
            return true;
    return false;
}

bool purge_spares(const Purge *purge, const Pb__Entry *entry) {
    return *purge->spared_token && strcmp(entry->token, purge->spared_token) == 0;
}

/* ---- Entries ---- */

static bool slot_has_tombstone(const Pb__Slot *slot, ProtobufCBinaryData id) {
    for (size_t i = 0; i < slot->n_tombstones; i++)
        if (bytes_equal(slot->tombstones[i]->id, id))
            return true;
    return false;
}

/* When the slot is full, its oldest tombstone makes room. */
static void tombstone_add(SlotDecision *decision, ProtobufCBinaryData id, uint64_t expires_ms) {
    size_t *count = &decision->slot.n_tombstones;
    Pb__Tombstone *all = decision->tombstones;

    if (*count == TOMBSTONES_MAX)
        memmove(all, all + 1, --*count * sizeof *all);
    assert(*count < TOMBSTONES_MAX);
    pb__tombstone__init(&all[*count]);
    all[*count].id = id;
    all[*count].expires_ms = expires_ms;
    decision->tombstone_list[*count] = &all[*count];
    ++*count;
}

static void record_drop(SlotDecision *decision) {
    decision->dropped = take(decision->slot.record);
    decision->write = true;
}

static void tombstones_apply(const Pb__Slot *old, const SlotRequest *request, Clocks now,
                             SlotDecision *decision) {
    Pb__Slot *slot = &decision->slot;

    slot->tombstones = decision->tombstone_list;
    slot->n_tombstones = 0;
    for (size_t i = 0; i < old->n_tombstones; i++)
        if (old->tombstones[i]->expires_ms > now.calendar_ms)
            tombstone_add(decision, old->tombstones[i]->id, old->tombstones[i]->expires_ms);
    for (size_t i = 0; i < request->tombstones.count; i++) {
        if (slot_has_tombstone(slot, id_view(&request->tombstones.ids[i])))
            continue;
        tombstone_add(decision, id_view(&request->tombstones.ids[i]),
                      now.calendar_ms + TOMBSTONE_MS);
        decision->write = true;
    }
    if (slot->record && (slot_has_tombstone(slot, slot->record->entry->id) ||
                         bytes_equal(slot->record->entry->id, request->broken_id)))
        record_drop(decision);
}

static bool record_matches_token(const Pb__Record *record, const char *token) {
    return record && info_suits_token(record->entry, token);
}

static void record_tombstone(SlotDecision *decision, Clocks now) {
    tombstone_add(decision, decision->slot.record->entry->id, now.calendar_ms + TOMBSTONE_MS);
    record_drop(decision);
}

static void purge_apply(const SlotRequest *request, Clocks now, SlotDecision *decision) {
    const Pb__Record *record = decision->slot.record;

    if (!request->purge.active || !record || purge_spares(&request->purge, record->entry) ||
        (request->upload && bytes_equal(record->entry->id, request->upload->entry->id)))
        return;
    record_tombstone(decision, now);
}

static SlotOutcome upload_decide(const Pb__Record *upload, Clocks now, SlotDecision *decision) {
    Pb__Slot *slot = &decision->slot;

    if (slot->record && bytes_equal(slot->record->entry->id, upload->entry->id))
        return OUTCOME_STORED;
    if (record_matches_token(slot->record, upload->entry->token))
        return OUTCOME_FOUND;
    if (slot_has_tombstone(slot, upload->entry->id))
        return OUTCOME_TOMBSTONED;
    if (slot->record)
        record_tombstone(decision, now);
    /* A publish ends the lease, whoever holds it. */
    slot->record = (Pb__Record *)upload;
    slot->holder = NULL;
    slot->ending = NULL;
    slot->deaths = 0;
    decision->write = decision->announce = true;
    return OUTCOME_STORED;
}

/* ---- Leases ---- */

static bool lease_op_waits(LeaseOp lease_op) {
    return lease_op == LEASE_OP_WAIT || lease_op == LEASE_OP_ACQUIRE;
}

static bool lease_is_ours(const Pb__Slot *slot, const SlotRequest *request) {
    return slot->holder && bytes_equal(slot->holder->token, request->holder.token);
}

/*
 * Frees the lease. After a `failure` or too many deaths it also records an Ending, which makes all
 * hosts that waited for this lease compile at once, instead of one after another.
 */
static void lease_end(SlotDecision *decision, const char *failure) {
    Pb__Slot *slot = &decision->slot;

    assert(slot->holder);
    if (failure || slot->deaths >= LEASE_DEATHS_MAX) {
        pb__ending__init(&decision->ending);
        decision->ending.token = slot->holder->token;
        decision->ending.failed = failure != NULL;
        if (failure)
            decision->ending.message = (char *)failure;
        slot->ending = &decision->ending;
        slot->deaths = 0;
    }
    slot->holder = NULL;
    decision->write = decision->announce = true;
}

static void lease_release(const SlotRequest *request, SlotDecision *decision) {
    if (!lease_is_ours(&decision->slot, request))
        return;
    decision->slot.deaths = request->deaths > 0 ? decision->slot.deaths + request->deaths : 0;
    lease_end(decision, request->failure);
}

static SlotOutcome lease_hold(const SlotRequest *request, SlotDecision *decision) {
    decision->holder = request->holder;
    decision->holder.beat = decision->slot.generation;
    decision->slot.holder = &decision->holder;
    decision->write = true;
    return OUTCOME_HELD;
}

/*
 * A lease has expired if the slot is older than the ttl by the engine's clock, or if this host has
 * seen no renewal for a ttl by its own. Also updates `observed`.
 */
static bool lease_is_stale(const Pb__Holder *holder, Clocks now, ObservedLease *observed) {
    bool is_new = !observed->valid || !bytes_equal(id_view(&observed->token), holder->token);

    if (is_new || holder->beat > observed->beat) {
        *observed = (ObservedLease){.valid = true,
                                    .beat = holder->beat,
                                    .since = now.steady_ms,
                                    .grace_until = observed->grace_until,
                                    .earlier_holders =
                                        observed->earlier_holders + (is_new && observed->valid)};
        memcpy(observed->token.bytes, holder->token.data,
               MIN(holder->token.len, ONCECACHE_ID_SIZE));
    }
    uint64_t silence = now.steady_ms - observed->since;
    /* Bounded, or polls that fail now and then would keep a dead holder's lease alive. */
    if (now.steady_ms < observed->grace_until && silence < GRACE_TTLS_MAX * holder->ttl_ms)
        return false;
    return MAX(now.slot_age_ms, silence) >= holder->ttl_ms;
}

static SlotOutcome lease_decide(const SlotRequest *request, Clocks now, ObservedLease *observed,
                                SlotDecision *decision) {
    Pb__Slot *slot = &decision->slot;
    const Pb__Holder *holder = slot->holder;
    bool waits = lease_op_waits(request->lease_op);

    /* A host that can no longer write does not wait for the lease that it took itself. */
    if (lease_is_ours(slot, request))
        return request->lease_op == LEASE_OP_WAIT ? OUTCOME_NOTHING : lease_hold(request, decision);
    if (waits && slot->ending && observed->valid &&
        bytes_equal(slot->ending->token, id_view(&observed->token)))
        return slot->ending->failed ? OUTCOME_FAILED : OUTCOME_DIED;
    if (holder && request->lease_op == LEASE_OP_RESUME &&
        bytes_equal(holder->daemon, request->holder.daemon))
        return lease_hold(request, decision);
    /* A recompile cannot use entries with other tokens, so it waits for only a few holders. */
    if (holder && !lease_is_stale(holder, now, observed))
        return waits && *request->token && observed->earlier_holders >= LEASE_TURNS_MAX
                   ? OUTCOME_NOTHING
                   : OUTCOME_BUSY;
    if (request->lease_op == LEASE_OP_WAIT)
        return OUTCOME_NOTHING;
    if (holder && ++slot->deaths >= LEASE_DEATHS_MAX && waits) {
        lease_end(decision, NULL);
        return OUTCOME_DIED;
    }
    return lease_hold(request, decision);
}

/*
 * The entry that this host waited for could not be downloaded. An engine that is too small evicts
 * each upload at once, so fail all waiters, or each host in turn would compile and upload.
 */
static SlotOutcome fail_waiters(const ObservedLease *observed, SlotDecision *decision) {
    pb__ending__init(&decision->ending);
    decision->ending.token = id_view(&observed->token);
    decision->ending.failed = true;
    decision->ending.message =
        "part of its entry is missing from the fleet; the engine may need more space";
    decision->slot.ending = &decision->ending;
    decision->announce = true;
    return OUTCOME_FAILED;
}

void slot_decide(const Pb__Slot *old, const SlotRequest *request, Clocks now,
                 ObservedLease *observed, SlotDecision *decision) {
    *decision = (SlotDecision){.slot = *old};
    decision->slot.generation++;
    tombstones_apply(old, request, now, decision);
    purge_apply(request, now, decision);

    if (request->upload)
        decision->outcome = upload_decide(request->upload, now, decision);
    else if (request->wants_entry && record_matches_token(decision->slot.record, request->token))
        decision->outcome = OUTCOME_FOUND;
    else if (lease_op_waits(request->lease_op) && observed->valid && decision->dropped &&
             bytes_equal(decision->dropped->entry->id, request->broken_id))
        decision->outcome = fail_waiters(observed, decision);
    else if (request->lease_op != LEASE_OP_NONE && request->lease_op != LEASE_OP_RELEASE)
        decision->outcome = lease_decide(request, now, observed, decision);
    if (decision->outcome != OUTCOME_HELD && request->lease_op != LEASE_OP_NONE)
        lease_release(request, decision);

    assert(decision->write || !(decision->announce || decision->dropped));
    assert(decision->outcome != OUTCOME_HELD || decision->slot.holder == &decision->holder);
    assert(decision->outcome != OUTCOME_BUSY || decision->slot.holder);
    assert(decision->outcome != OUTCOME_FOUND || decision->slot.record);
    assert(decision->outcome != OUTCOME_FAILED || decision->slot.ending);
}
