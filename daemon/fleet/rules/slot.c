#include "daemon/fleet/rules/slot.h"

#include "proto/message.h"

void tombstones_add(PendingTombstones *tombstones, const uint8_t id[ONCECACHE_ID_SIZE]) {
    if (tombstones_hold(tombstones, bytes_view(id, ONCECACHE_ID_SIZE)))
        return;
    /* After a long outage, the fleet has one of the first; after none, one of the last. */
    if (tombstones->count == TOMBSTONES_MAX) {
        const size_t middle = TOMBSTONES_MAX / 2;
        memmove(tombstones->ids + middle, tombstones->ids + middle + 1,
                (--tombstones->count - middle) * sizeof *tombstones->ids);
    }
    memcpy(tombstones->ids[tombstones->count++].bytes, id, ONCECACHE_ID_SIZE);
}

static ProtobufCBinaryData id_view(const EntryId *id) {
    return bytes_view(id->bytes, sizeof id->bytes);
}

bool tombstones_hold(const PendingTombstones *tombstones, ProtobufCBinaryData id) {
    for (size_t i = 0; i < tombstones->count; i++)
        if (bytes_equal(id_view(&tombstones->ids[i]), id))
            return true;
    return false;
}

bool purge_spares(const Purge *purge, const Pb__Entry *entry) {
    return *purge->spared && strcmp(entry->token, purge->spared) == 0;
}

/* ---- Entries ---- */

static bool slot_buries(const Pb__Slot *slot, ProtobufCBinaryData id) {
    for (size_t i = 0; i < slot->n_tombstones; i++)
        if (bytes_equal(slot->tombstones[i]->id, id))
            return true;
    return false;
}

static void tombstone_add(Decision *decision, ProtobufCBinaryData id, uint64_t expires_ms) {
    size_t *count = &decision->slot.n_tombstones;
    Pb__Tombstone *all = decision->tombstones;

    if (*count == TOMBSTONES_MAX)
        memmove(all, all + 1, --*count * sizeof *all);
    pb__tombstone__init(&all[*count]);
    all[*count].id = id;
    all[*count].expires_ms = expires_ms;
    decision->tombstone_list[*count] = &all[*count];
    ++*count;
}

static void record_drop(Decision *decision) {
    decision->dropped = take(decision->slot.record);
    decision->write = true;
}

static void tombstones_apply(const Pb__Slot *old, const Intent *intent, Moment now,
                             Decision *decision) {
    Pb__Slot *slot = &decision->slot;

    slot->tombstones = decision->tombstone_list;
    slot->n_tombstones = 0;
    for (size_t i = 0; i < old->n_tombstones; i++)
        if (old->tombstones[i]->expires_ms > now.calendar_ms)
            tombstone_add(decision, old->tombstones[i]->id, old->tombstones[i]->expires_ms);
    for (size_t i = 0; i < intent->tombstones.count; i++) {
        if (slot_buries(slot, id_view(&intent->tombstones.ids[i])))
            continue;
        tombstone_add(decision, id_view(&intent->tombstones.ids[i]),
                      now.calendar_ms + TOMBSTONE_MS);
        decision->write = true;
    }
    if (slot->record && (slot_buries(slot, slot->record->entry->id) ||
                         bytes_equal(slot->record->entry->id, intent->broken)))
        record_drop(decision);
}

static bool record_suits(const Pb__Record *record, const char *token) {
    return record && (!*token || strcmp(record->entry->token, token) == 0);
}

static void record_bury(Decision *decision, Moment now) {
    tombstone_add(decision, decision->slot.record->entry->id, now.calendar_ms + TOMBSTONE_MS);
    record_drop(decision);
}

static void purge_apply(const Intent *intent, Moment now, Decision *decision) {
    const Pb__Record *record = decision->slot.record;

    if (!intent->purge.any || !record || purge_spares(&intent->purge, record->entry) ||
        (intent->offer && bytes_equal(record->entry->id, intent->offer->entry->id)))
        return;
    record_bury(decision, now);
}

static Outcome offer_decide(const Pb__Record *offer, Moment now, Decision *decision) {
    Pb__Slot *slot = &decision->slot;

    if (slot->record && bytes_equal(slot->record->entry->id, offer->entry->id))
        return OUTCOME_STORED;
    if (record_suits(slot->record, offer->entry->token))
        return OUTCOME_FOUND;
    if (slot_buries(slot, offer->entry->id))
        return OUTCOME_BURIED;
    if (slot->record)
        record_bury(decision, now);
    /* A publish ends the lease, whoever holds it. */
    slot->record = (Pb__Record *)offer;
    slot->holder = NULL;
    slot->ending = NULL;
    slot->deaths = 0;
    decision->write = decision->announce = true;
    return OUTCOME_STORED;
}

/* ---- Leases ---- */

static bool wish_waits(Wish wish) {
    return wish == WISH_WAIT || wish == WISH_TAKE;
}

static bool lease_is_ours(const Pb__Slot *slot, const Intent *intent) {
    return slot->holder && bytes_equal(slot->holder->token, intent->holder.token);
}

/* With a `failure`, or after too many deaths, all who waited pass together. */
static void lease_end(Decision *decision, const char *failure) {
    Pb__Slot *slot = &decision->slot;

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

static void lease_release(const Intent *intent, Decision *decision) {
    if (!lease_is_ours(&decision->slot, intent))
        return;
    decision->slot.deaths = intent->deaths > 0 ? decision->slot.deaths + intent->deaths : 0;
    lease_end(decision, intent->failure);
}

static Outcome lease_hold(const Intent *intent, Decision *decision) {
    decision->holder = intent->holder;
    decision->holder.beat = decision->slot.generation;
    decision->slot.holder = &decision->holder;
    decision->write = true;
    return OUTCOME_HELD;
}

/* Either clock is enough: the engine's, or ours over the time that we have watched. */
static bool lease_is_stale(const Pb__Holder *holder, Moment now, Sighting *sighting) {
    bool is_new = !sighting->any || !bytes_equal(id_view(&sighting->token), holder->token);

    if (is_new || holder->beat > sighting->beat) {
        *sighting = (Sighting){.any = true,
                               .beat = holder->beat,
                               .since = now.steady_ms,
                               .turns = sighting->turns + (is_new && sighting->any)};
        memcpy(sighting->token.bytes, holder->token.data,
               MIN(holder->token.len, ONCECACHE_ID_SIZE));
    }
    return MAX(now.slot_age_ms, now.steady_ms - sighting->since) >= holder->ttl_ms;
}

static Outcome lease_decide(const Intent *intent, Moment now, Sighting *sighting,
                            Decision *decision) {
    Pb__Slot *slot = &decision->slot;
    const Pb__Holder *holder = slot->holder;
    bool waits = wish_waits(intent->wish);

    if (intent->wish != WISH_WAIT && lease_is_ours(slot, intent))
        return lease_hold(intent, decision);
    if (waits && slot->ending && sighting->any &&
        bytes_equal(slot->ending->token, id_view(&sighting->token)))
        return slot->ending->failed ? OUTCOME_FAILED : OUTCOME_DIED;
    if (holder && intent->wish == WISH_RESUME && bytes_equal(holder->daemon, intent->holder.daemon))
        return lease_hold(intent, decision);
    if (holder && !lease_is_stale(holder, now, sighting))
        return waits && *intent->token && sighting->turns >= LEASE_TURNS_MAX ? OUTCOME_NOTHING
                                                                             : OUTCOME_BUSY;
    if (intent->wish == WISH_WAIT)
        return OUTCOME_NOTHING;
    if (holder && ++slot->deaths >= LEASE_DEATHS_MAX && waits) {
        lease_end(decision, NULL);
        return OUTCOME_DIED;
    }
    return lease_hold(intent, decision);
}

/* An engine that is too small evicts each upload as it comes, and hosts must not take turns at
 * that. */
static Outcome wait_fail(const Sighting *sighting, Decision *decision) {
    pb__ending__init(&decision->ending);
    decision->ending.token = id_view(&sighting->token);
    decision->ending.failed = true;
    decision->ending.message =
        "its entry did not arrive whole; is the fleet's engine large enough?";
    decision->slot.ending = &decision->ending;
    decision->announce = true;
    return OUTCOME_FAILED;
}

void slot_decide(const Pb__Slot *old, const Intent *intent, Moment now, Sighting *sighting,
                 Decision *decision) {
    *decision = (Decision){.slot = *old};
    decision->slot.generation++;
    tombstones_apply(old, intent, now, decision);
    purge_apply(intent, now, decision);

    if (intent->offer)
        decision->outcome = offer_decide(intent->offer, now, decision);
    else if (intent->wants_entry && record_suits(decision->slot.record, intent->token))
        decision->outcome = OUTCOME_FOUND;
    else if (wish_waits(intent->wish) && sighting->any && decision->dropped &&
             bytes_equal(decision->dropped->entry->id, intent->broken))
        decision->outcome = wait_fail(sighting, decision);
    else if (intent->wish != WISH_NONE && intent->wish != WISH_RELEASE)
        decision->outcome = lease_decide(intent, now, sighting, decision);
    if (decision->outcome != OUTCOME_HELD && intent->wish != WISH_NONE)
        lease_release(intent, decision);
}
