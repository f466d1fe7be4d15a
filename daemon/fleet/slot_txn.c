#include "daemon/fleet/slot_txn.h"

#include "base/clock.h"
#include "base/text.h"
#include "daemon/fleet/transfer.h"
#include "daemon/runtime/allocate.h"
#include "daemon/store/format/records.h"
#include "proto/message.h"

/* Each conflict means that another host has got somewhere. */
#define ATTEMPTS_MAX 16
/* A transfer that is slower than this has failed, or a trickle could hold a job for hours. */
#define BYTES_PER_MS_MIN 2000
#define UPLOAD_GRACE_MS 30000
/* Up to this, attachments go first, so that whoever sees the entry can have them. */
#define ATTACHMENTS_FIRST_MAX (4 * MIB)
#define LEASE_TTL_MAX_MS (UINT64_C(3600) * 1000)

/* A visit on its thread. */
typedef struct Stay {
    SlotTxn *visit;
    Engine *engine;
    Name name;
    Pb__Record *offer;
    bool parts_sent, attachments_sent;
    EntryId broken;
    uint64_t began, renewed, time_left;
    uint64_t fetched; /* by the whole host, when this last looked */
} Stay;

/* A slot as it was read. */
typedef struct Reading {
    Cell cell;
    Pb__Slot *opened, empty;
    const Pb__Slot *slot;
} Reading;

static void reading_clear_cleanup(Reading *reading) {
    free(reading->cell.data);
    message_free(reading->opened);
}

Status slot_check(const Pb__Slot *slot, const FleetSpace *space, const Address *address) {
    ProtobufCBinaryData digest = bytes_view(address->digest, DIGEST_SIZE);
    const Pb__Holder *holder = slot->holder;

    if (strcmp(slot->space, space->name) != 0 || !bytes_equal(slot->digest, digest))
        return error_set(ONCECACHE_E_DENIED, "it was sealed for another key or namespace");
    if ((slot->record && (!record_is_whole(slot->record) ||
                          !bytes_equal(slot->record->entry->key->digest, digest))) ||
        (holder && (holder->token.len != ONCECACHE_ID_SIZE || holder->ttl_ms > LEASE_TTL_MAX_MS ||
                    !text_is_clean(holder->host))) ||
        (slot->ending && !text_is_clean(slot->ending->message)))
        return error_set(ONCECACHE_E_DENIED, "it is malformed");
    return ONCECACHE_OK;
}

/* One that is not authentic reads as empty, and so is mended by the next write. */
static Status slot_read(const Stay *stay, Engine *engine, Reading *reading) {
    SlotTxn *visit = stay->visit;
    const Cell *cell = &reading->cell;
    Status status = engine->site->kind->read(engine, stay->name.text, &reading->cell);

    TRY(status);
    pb__slot__init(&reading->empty);
    reading->empty.space = visit->space.name;
    reading->empty.digest = bytes_view(visit->address.digest, DIGEST_SIZE);
    reading->slot = &reading->empty;
    if (status == ONCECACHE_MISS)
        return ONCECACHE_OK;
    if (hmac_keys_unpack_verified(&visit->secrets, &pb__slot__descriptor, cell->data, cell->size,
                                  &reading->opened) >= 0 &&
        slot_check(reading->opened, &visit->space, &visit->address) >= 0) {
        reading->slot = reading->opened;
    } else if (!visit->refused) {
        log_warning("ignoring the fleet's %s: %s", stay->name.text, error_message());
        visit->refused = true;
    }
    return ONCECACHE_OK;
}

/* OK, or CONFLICT if another host came between. */
static Status slot_write(const Stay *stay, Engine *engine, const Reading *reading,
                         const Decision *decision) {
    AUTO(free) uint8_t *sealed = NULL;
    const SlotTxn *visit = stay->visit;
    size_t size;

    if (!decision->write || visit->fleet->settings.read_only)
        return ONCECACHE_OK;
    if (hmac_keys_pack_signed(&visit->secrets, &decision->slot, &sealed, &size) < 0)
        return STATUS_LOCAL_FAULT;
    Status status = engine->site->kind->write(engine, stay->name.text, sealed, size,
                                              visit->conditional ? &reading->cell.version : NULL,
                                              decision->announce);
    return status == STATUS_UNSUPPORTED
               ? error_set(ONCECACHE_E_PROTOCOL, "the engine has no conditional writes")
               : status;
}

static void decision_make(SlotTxn *visit, const Intent *intent, const Reading *reading,
                          Decision *decision) {
    Moment now = {steady_ms(), calendar_ms(), reading->cell.age_ms};
    slot_decide(reading->slot, intent, now, &visit->sighting, decision);
}

/* ---- Moving the bytes ---- */

/*
 * The clock stands still while this host works through a piece, and runs again after 0 bytes.
 * Downloads share the link, so each earns time by the bytes of all.
 */
static Status on_fetched(void *context, uint64_t bytes) {
    Stay *stay = context;
    SlotTxn *visit = stay->visit;
    uint64_t deadline = visit->io_job.deadline, now = steady_ms();

    visit->bytes_in += bytes;
    if (deadline == 0)
        return visit->offers ? ONCECACHE_OK
                             : error_set(ONCECACHE_E_UNAVAILABLE, "a download was too slow");
    if (bytes > 0) {
        uint64_t before = stay->fetched;
        stay->fetched = atomic_fetch_add(&visit->fleet->site.fetched, bytes) + bytes;
        stay->time_left =
            MIN(deadline - MIN(deadline, now) + (stay->fetched - before) / BYTES_PER_MS_MIN + 1,
                visit->fleet->settings.timeout_ms);
    }
    visit->io_job.deadline = bytes > 0 ? UINT64_MAX : now + stay->time_left;
    return ONCECACHE_OK;
}

/* The first connection is in the middle of a blob. If this fails, so will the upload. */
static void lease_renew(const Stay *stay) {
    AUTO(reading_clear) Reading reading = {0};
    SlotTxn *visit = stay->visit;
    Intent intent = {.token = "", .wish = WISH_KEEP, .holder = visit->intent.holder};
    Decision decision;
    Engine *engine;

    if (io_pool_conn_acquire(visit->fleet->io_pool, &engine) < 0)
        return;
    if (slot_read(stay, engine, &reading) >= 0 && reading.slot->holder) {
        decision_make(visit, &intent, &reading, &decision);
        (void)slot_write(stay, engine, &reading, &decision);
    }
    io_pool_conn_release(visit->fleet->io_pool, engine);
}

static Status on_sent(void *context, uint64_t bytes) {
    Stay *stay = context;
    SlotTxn *visit = stay->visit;
    uint64_t now = steady_ms();

    visit->bytes_out += bytes;
    if (now - stay->began > UPLOAD_GRACE_MS + visit->bytes_out / BYTES_PER_MS_MIN)
        return error_set(ONCECACHE_E_UNAVAILABLE, "an upload was too slow");
    if (visit->intent.wish == WISH_RELEASE &&
        now - stay->renewed > visit->intent.holder.ttl_ms / 3) {
        stay->renewed = now;
        lease_renew(stay);
    }
    return ONCECACHE_OK;
}

static Cargo cargo_of(Stay *stay, const Pb__Record *record) {
    return (Cargo){stay->engine, &stay->visit->space, record,
                   record == stay->offer ? on_sent : on_fetched, stay};
}

static Status offer_send(Stay *stay, bool last) {
    Database *database = stay->visit->fleet->database;
    Cargo cargo = cargo_of(stay, stay->offer);

    if (!stay->parts_sent && !last)
        TRY(cargo_send_parts(&cargo, database));
    stay->parts_sent |= !last;
    if (stay->attachments_sent || (!last && stay->offer->attached_bytes > ATTACHMENTS_FIRST_MAX))
        return ONCECACHE_OK;
    stay->attachments_sent = true;
    return cargo_send_attachments(&cargo, database);
}

/* OK, or CONFLICT if the entry turned out to be of no use. */
static Status record_fetch(Stay *stay, const Pb__Record *record) {
    AUTO(payload_unref) Payload *required = NULL;
    SlotTxn *visit = stay->visit;
    Cargo cargo = cargo_of(stay, record);
    Pb__Entry *info;

    Status status = cargo_fetch_parts(&cargo, &required);
    if (status == ONCECACHE_MISS || status == STATUS_DAMAGED) {
        if (status == STATUS_DAMAGED)
            log_warning("ignoring the fleet's entry in %s: %s", stay->name.text, error_message());
        visit->refused |= status == STATUS_DAMAGED;
        visit->incomplete |= status == ONCECACHE_MISS;
        visit->intent.broken =
            bytes_view(memcpy(stay->broken.bytes, record->entry->id.data, ONCECACHE_ID_SIZE),
                       ONCECACHE_ID_SIZE);
        return STATUS_CONFLICT;
    }
    TRY(status);
    if (message_clone(record->entry, &info) < 0)
        return STATUS_LOCAL_FAULT;
    info->arrived_ms = calendar_ms();
    visit->entry = entry_new(&visit->address, info);
    visit->entry->required = take(required);
    if (visit->wants_attachments && info->attachment_count > 0)
        status = cargo_fetch_attachments(&cargo, &visit->entry->attached);
    if (!visit->entry->attached) {
        info->fleet_attachments = info->attachment_count;
        info->attachment_count = info->attachment_bytes = 0;
    }
    visit->refused |= status == STATUS_DAMAGED;
    return status == STATUS_DAMAGED ? ONCECACHE_OK : MIN(status, ONCECACHE_OK);
}

/* ---- The visit ---- */

static Status outcome_keep(SlotTxn *visit, const Decision *decision) {
    visit->outcome = decision->outcome;
    if (decision->outcome == OUTCOME_BUSY &&
        message_clone(decision->slot.holder, &visit->holder) < 0)
        return STATUS_LOCAL_FAULT;
    if (decision->outcome == OUTCOME_FAILED &&
        !(visit->message = strdup(decision->slot.ending->message)))
        return STATUS_LOCAL_FAULT;
    return ONCECACHE_OK;
}

/* OK, or CONFLICT to try again. */
static Status stay_attempt(Stay *stay) {
    AUTO(reading_clear) Reading reading = {0};
    SlotTxn *visit = stay->visit;
    Decision decision;

    TRY(slot_read(stay, stay->engine, &reading));
    decision_make(visit, &visit->intent, &reading, &decision);
    if (decision.outcome == OUTCOME_STORED && decision.slot.record == stay->offer)
        TRY(offer_send(stay, false));

    Status status = slot_write(stay, stay->engine, &reading, &decision);
    if (status == ONCECACHE_OK && decision.outcome == OUTCOME_FOUND)
        status = record_fetch(stay, decision.slot.record);
    if (status != ONCECACHE_OK)
        return status;
    if (decision.dropped && !visit->fleet->settings.read_only) {
        Cargo cargo = cargo_of(stay, decision.dropped);
        cargo_remove(&cargo);
    }
    return outcome_keep(visit, &decision);
}

/* Leaves the offer NULL if the store no longer has that entry. */
static void offer_read(Stay *stay) {
    AUTO(transaction_end) Transaction transaction = {0};
    AUTO(message_free) Pb__Record *record = NULL;
    SlotTxn *visit = stay->visit;

    visit->nothing_to_offer =
        transaction_read(&transaction, visit->fleet->database) < 0 ||
        record_get(&transaction, &visit->address, &record) != ONCECACHE_OK ||
        !bytes_equal(record->entry->id, bytes_view(visit->offered.bytes, ONCECACHE_ID_SIZE)) ||
        (!*record->entry->host && string_assign(&record->entry->host, visit->fleet->host) < 0);
    if (!visit->nothing_to_offer)
        visit->intent.offer = stay->offer = take(record);
}

static Status stay_run(Stay *stay) {
    SlotTxn *visit = stay->visit;
    Status status = STATUS_CONFLICT;

    for (int attempt = 0; attempt < ATTEMPTS_MAX && status == STATUS_CONFLICT; attempt++)
        status = stay_attempt(stay);
    if (status == STATUS_CONFLICT)
        return error_set(ONCECACHE_E_PROTOCOL, "the engine refused %d writes in a row as conflicts",
                         ATTEMPTS_MAX);
    TRY(status);
    if (visit->outcome == OUTCOME_STORED) {
        visit->intent.wish = WISH_NONE;
        return offer_send(stay, true);
    }
    if (stay->parts_sent) {
        Cargo cargo = cargo_of(stay, stay->offer);
        cargo_remove(&cargo);
    }
    return ONCECACHE_OK;
}

/* Our tombstones must get there anyway. And unless the lease fails, each host in turn would
 * compile. */
static void offer_give_up(Stay *stay, Status status) {
    SlotTxn *visit = stay->visit;
    Failure cause;

    failure_keep(&cause, status);
    snprintf(visit->failure, sizeof visit->failure, "its entry could not be uploaded: %s",
             cause.message);
    visit->intent.failure = visit->failure;
    visit->intent.offer = NULL;
    (void)stay_attempt(stay);
    failure_raise(&cause);
}

static Status visit_work(IoJob *io_job, Engine *engine) {
    SlotTxn *visit = CONTAINER_OF(io_job, SlotTxn, io_job);
    Stay stay = {.visit = visit,
                 .engine = engine,
                 .began = steady_ms(),
                 .renewed = steady_ms(),
                 .fetched = visit->fleet->site.fetched};
    char hex[DIGEST_HEX_SIZE];

    /* Nobody waits for an upload, and the engine's own timeouts bound it. */
    if (!visit->offers)
        io_job->deadline = stay.began + visit->fleet->settings.timeout_ms;
    visit->space = fleet_space_of(&visit->address.space, visit->fleet->settings.match_users);
    if (!*visit->space.name)
        return ONCECACHE_OK;
    stay.name = slot_name(&visit->space, hex_encode(hex, visit->address.digest, DIGEST_SIZE));
    if (visit->offers)
        offer_read(&stay);

    Status status = stay_run(&stay);
    if (status < 0 && status != ONCECACHE_E_UNAVAILABLE && stay.offer)
        offer_give_up(&stay, status);
    visit->nothing_to_offer |= visit->offers && status == STATUS_LOCAL_FAULT;
    message_free(stay.offer);
    return status == STATUS_LOCAL_FAULT ? ONCECACHE_OK : status;
}

SlotTxn *slot_txn_new(Fleet *fleet, const Address *address, const EntryId *lease) {
    SlotTxn *visit = NEW(SlotTxn);
    Pb__Holder *holder = &visit->intent.holder;

    visit->io_job.work = visit_work;
    visit->fleet = fleet;
    visit->address = *address;
    visit->secrets = fleet->secrets;
    visit->conditional = fleet->conditional;
    visit->lease = *lease;
    visit->intent.token = visit->token;
    pb__holder__init(holder);
    holder->token = bytes_view(visit->lease.bytes, ONCECACHE_ID_SIZE);
    holder->daemon = bytes_view(fleet->daemon, sizeof fleet->daemon);
    holder->host = fleet->host;
    holder->ttl_ms = MIN(fleet->lease_ttl_ms, LEASE_TTL_MAX_MS);
    return visit;
}

void slot_txn_free(SlotTxn *visit) {
    entry_unref(visit->entry);
    message_free(visit->holder);
    free(visit->message);
    free(visit);
}
