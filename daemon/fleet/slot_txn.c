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
typedef struct SlotTxnRun {
    SlotTxn *txn;
    Engine *engine;
    ObjectName name;
    Pb__Record *upload;
    bool parts_sent, attachments_sent;
    EntryId broken_id;
    uint64_t began_at, renewed_at, time_left;
    uint64_t bytes_downloaded; /* by the whole host, when this last looked */
} SlotTxnRun;

/* A slot as it was read. */
typedef struct SlotSnapshot {
    Cell cell;
    Pb__Slot *verified, empty;
    const Pb__Slot *slot;
} SlotSnapshot;

static void snapshot_clear_cleanup(SlotSnapshot *snapshot) {
    free(snapshot->cell.data);
    message_free(snapshot->verified);
}

Status slot_check(const Pb__Slot *slot, const FleetSpace *space, const Address *address) {
    ProtobufCBinaryData digest = bytes_view(address->digest, DIGEST_SIZE);
    const Pb__Holder *holder = slot->holder;

    if (strcmp(slot->space, space->name) != 0 || !bytes_equal(slot->digest, digest))
        return error_set(ONCECACHE_E_DENIED, "it was sealed for another key or namespace");
    if ((slot->record && (!record_is_valid(slot->record) ||
                          !bytes_equal(slot->record->entry->key->digest, digest))) ||
        (holder && (holder->token.len != ONCECACHE_ID_SIZE || holder->ttl_ms > LEASE_TTL_MAX_MS ||
                    !text_is_clean(holder->host))) ||
        (slot->ending && !text_is_clean(slot->ending->message)))
        return error_set(ONCECACHE_E_DENIED, "it is malformed");
    return ONCECACHE_OK;
}

/* One that is not authentic reads as empty, and so is mended by the next write. */
static Status slot_read(const SlotTxnRun *run, Engine *engine, SlotSnapshot *snapshot) {
    SlotTxn *txn = run->txn;
    const Cell *cell = &snapshot->cell;
    Status status = engine->site->kind->read(engine, run->name.text, &snapshot->cell);

    TRY(status);
    pb__slot__init(&snapshot->empty);
    snapshot->empty.space = txn->space.name;
    snapshot->empty.digest = bytes_view(txn->address.digest, DIGEST_SIZE);
    snapshot->slot = &snapshot->empty;
    if (status == ONCECACHE_MISS)
        return ONCECACHE_OK;
    if (hmac_keys_unpack_verified(&txn->hmac_keys, &pb__slot__descriptor, cell->data, cell->size,
                                  &snapshot->verified) >= 0 &&
        slot_check(snapshot->verified, &txn->space, &txn->address) >= 0) {
        snapshot->slot = snapshot->verified;
    } else if (!txn->refused) {
        log_warning("ignoring the fleet's %s: %s", run->name.text, error_message());
        txn->refused = true;
    }
    return ONCECACHE_OK;
}

/* OK, or CONFLICT if another host came between. */
static Status slot_write(const SlotTxnRun *run, Engine *engine, const SlotSnapshot *snapshot,
                         const SlotDecision *decision) {
    AUTO(free) uint8_t *signed_data = NULL;
    const SlotTxn *txn = run->txn;
    size_t size;

    if (!decision->write || txn->fleet->settings.read_only)
        return ONCECACHE_OK;
    if (hmac_keys_pack_signed(&txn->hmac_keys, &decision->slot, &signed_data, &size) < 0)
        return STATUS_LOCAL_FAULT;
    Status status = engine->site->kind->write(engine, run->name.text, signed_data, size,
                                              txn->conditional ? &snapshot->cell.version : NULL,
                                              decision->announce);
    return status == STATUS_UNSUPPORTED
               ? error_set(ONCECACHE_E_PROTOCOL, "the engine has no conditional writes")
               : status;
}

static void txn_decide(SlotTxn *txn, const SlotRequest *request, const SlotSnapshot *snapshot,
                       SlotDecision *decision) {
    Clocks now = {steady_ms(), calendar_ms(), snapshot->cell.age_ms};
    slot_decide(snapshot->slot, request, now, &txn->observed, decision);
}

/* ---- Moving the bytes ---- */

/*
 * The clock stands still while this host works through a piece, and runs again after 0 bytes.
 * Downloads share the link, so each earns time by the bytes of all.
 */
static Status on_downloaded(void *context, uint64_t bytes) {
    SlotTxnRun *run = context;
    SlotTxn *txn = run->txn;
    uint64_t deadline = txn->io_job.deadline, now = steady_ms();

    txn->bytes_in += bytes;
    if (deadline == 0)
        return txn->is_upload ? ONCECACHE_OK
                              : error_set(ONCECACHE_E_UNAVAILABLE, "a download was too slow");
    if (bytes > 0) {
        uint64_t before = run->bytes_downloaded;
        run->bytes_downloaded = atomic_fetch_add(&txn->fleet->site.bytes_downloaded, bytes) + bytes;
        run->time_left = MIN(deadline - MIN(deadline, now) +
                                 (run->bytes_downloaded - before) / BYTES_PER_MS_MIN + 1,
                             txn->fleet->settings.timeout_ms);
    }
    txn->io_job.deadline = bytes > 0 ? UINT64_MAX : now + run->time_left;
    return ONCECACHE_OK;
}

/* The first connection is in the middle of a blob. If this fails, so will the upload. */
static void lease_renew(const SlotTxnRun *run) {
    AUTO(snapshot_clear) SlotSnapshot snapshot = {0};
    SlotTxn *txn = run->txn;
    SlotRequest request = {.token = "", .lease_op = LEASE_OP_RENEW, .holder = txn->request.holder};
    SlotDecision decision;
    Engine *engine;

    if (io_pool_conn_acquire(txn->fleet->io_pool, &engine) < 0)
        return;
    if (slot_read(run, engine, &snapshot) >= 0 && snapshot.slot->holder) {
        txn_decide(txn, &request, &snapshot, &decision);
        (void)slot_write(run, engine, &snapshot, &decision);
    }
    io_pool_conn_release(txn->fleet->io_pool, engine);
}

static Status on_uploaded(void *context, uint64_t bytes) {
    SlotTxnRun *run = context;
    SlotTxn *txn = run->txn;
    uint64_t now = steady_ms();

    txn->bytes_out += bytes;
    if (now - run->began_at > UPLOAD_GRACE_MS + txn->bytes_out / BYTES_PER_MS_MIN)
        return error_set(ONCECACHE_E_UNAVAILABLE, "an upload was too slow");
    if (txn->request.lease_op == LEASE_OP_RELEASE &&
        now - run->renewed_at > txn->request.holder.ttl_ms / 3) {
        run->renewed_at = now;
        lease_renew(run);
    }
    return ONCECACHE_OK;
}

static Transfer transfer_of(SlotTxnRun *run, const Pb__Record *record) {
    return (Transfer){run->engine, &run->txn->space, record,
                      record == run->upload ? on_uploaded : on_downloaded, run};
}

static Status upload_send(SlotTxnRun *run, bool last) {
    Database *database = run->txn->fleet->database;
    Transfer transfer = transfer_of(run, run->upload);

    if (!run->parts_sent && !last)
        TRY(transfer_upload_parts(&transfer, database));
    run->parts_sent |= !last;
    if (run->attachments_sent || (!last && run->upload->attached_bytes > ATTACHMENTS_FIRST_MAX))
        return ONCECACHE_OK;
    run->attachments_sent = true;
    return transfer_upload_attachments(&transfer, database);
}

/* OK, or CONFLICT if the entry turned out to be of no use. */
static Status entry_download(SlotTxnRun *run, const Pb__Record *record) {
    AUTO(payload_unref) Payload *required = NULL;
    SlotTxn *txn = run->txn;
    Transfer transfer = transfer_of(run, record);
    Pb__Entry *info;

    Status status = transfer_download_parts(&transfer, &required);
    if (status == ONCECACHE_MISS || status == STATUS_DAMAGED) {
        if (status == STATUS_DAMAGED)
            log_warning("ignoring the fleet's entry in %s: %s", run->name.text, error_message());
        txn->refused |= status == STATUS_DAMAGED;
        txn->incomplete |= status == ONCECACHE_MISS;
        txn->request.broken_id =
            bytes_view(memcpy(run->broken_id.bytes, record->entry->id.data, ONCECACHE_ID_SIZE),
                       ONCECACHE_ID_SIZE);
        return STATUS_CONFLICT;
    }
    TRY(status);
    if (message_clone(record->entry, &info) < 0)
        return STATUS_LOCAL_FAULT;
    info->arrived_ms = calendar_ms();
    txn->entry = entry_new(&txn->address, info);
    txn->entry->required = take(required);
    if (txn->wants_attachments && info->attachment_count > 0)
        status = transfer_download_attachments(&transfer, &txn->entry->attached);
    if (!txn->entry->attached) {
        info->fleet_attachments = info->attachment_count;
        info->attachment_count = info->attachment_bytes = 0;
    }
    txn->refused |= status == STATUS_DAMAGED;
    return status == STATUS_DAMAGED ? ONCECACHE_OK : MIN(status, ONCECACHE_OK);
}

/* ---- The visit ---- */

static Status txn_keep_outcome(SlotTxn *txn, const SlotDecision *decision) {
    txn->outcome = decision->outcome;
    if (decision->outcome == OUTCOME_BUSY && message_clone(decision->slot.holder, &txn->holder) < 0)
        return STATUS_LOCAL_FAULT;
    if (decision->outcome == OUTCOME_FAILED &&
        !(txn->message = strdup(decision->slot.ending->message)))
        return STATUS_LOCAL_FAULT;
    return ONCECACHE_OK;
}

/* OK, or CONFLICT to try again. */
static Status txn_attempt(SlotTxnRun *run) {
    AUTO(snapshot_clear) SlotSnapshot snapshot = {0};
    SlotTxn *txn = run->txn;
    SlotDecision decision;

    TRY(slot_read(run, run->engine, &snapshot));
    txn_decide(txn, &txn->request, &snapshot, &decision);
    if (decision.outcome == OUTCOME_STORED && decision.slot.record == run->upload)
        TRY(upload_send(run, false));

    Status status = slot_write(run, run->engine, &snapshot, &decision);
    if (status == ONCECACHE_OK && decision.outcome == OUTCOME_FOUND)
        status = entry_download(run, decision.slot.record);
    if (status != ONCECACHE_OK)
        return status;
    if (decision.dropped && !txn->fleet->settings.read_only) {
        Transfer transfer = transfer_of(run, decision.dropped);
        transfer_remove(&transfer);
    }
    return txn_keep_outcome(txn, &decision);
}

/* Leaves the offer NULL if the store no longer has that entry. */
static void upload_read_record(SlotTxnRun *run) {
    AUTO(transaction_end) Transaction transaction = {0};
    AUTO(message_free) Pb__Record *record = NULL;
    SlotTxn *txn = run->txn;

    txn->upload_gone =
        transaction_read(&transaction, txn->fleet->database) < 0 ||
        record_get(&transaction, &txn->address, &record) != ONCECACHE_OK ||
        !bytes_equal(record->entry->id, bytes_view(txn->upload_id.bytes, ONCECACHE_ID_SIZE)) ||
        (!*record->entry->host && string_assign(&record->entry->host, txn->fleet->host) < 0);
    if (!txn->upload_gone)
        txn->request.upload = run->upload = take(record);
}

static Status txn_retry_conflicts(SlotTxnRun *run) {
    SlotTxn *txn = run->txn;
    Status status = STATUS_CONFLICT;

    for (int attempt = 0; attempt < ATTEMPTS_MAX && status == STATUS_CONFLICT; attempt++)
        status = txn_attempt(run);
    if (status == STATUS_CONFLICT)
        return error_set(ONCECACHE_E_PROTOCOL, "the engine refused %d writes in a row as conflicts",
                         ATTEMPTS_MAX);
    TRY(status);
    if (txn->outcome == OUTCOME_STORED) {
        txn->request.lease_op = LEASE_OP_NONE;
        return upload_send(run, true);
    }
    if (run->parts_sent) {
        Transfer transfer = transfer_of(run, run->upload);
        transfer_remove(&transfer);
    }
    return ONCECACHE_OK;
}

/* Our tombstones must get there anyway. And unless the lease fails, each host in turn would
 * compile. */
static void upload_give_up(SlotTxnRun *run, Status status) {
    SlotTxn *txn = run->txn;
    Failure cause;

    failure_keep(&cause, status);
    snprintf(txn->failure, sizeof txn->failure, "its entry could not be uploaded: %s",
             cause.message);
    txn->request.failure = txn->failure;
    txn->request.upload = NULL;
    (void)txn_attempt(run);
    failure_raise(&cause);
}

static Status slot_txn_work(IoJob *io_job, Engine *engine) {
    SlotTxn *txn = CONTAINER_OF(io_job, SlotTxn, io_job);
    SlotTxnRun run = {.txn = txn,
                      .engine = engine,
                      .began_at = steady_ms(),
                      .renewed_at = steady_ms(),
                      .bytes_downloaded = txn->fleet->site.bytes_downloaded};
    char hex[DIGEST_HEX_SIZE];

    /* Nobody waits for an upload, and the engine's own timeouts bound it. */
    if (!txn->is_upload)
        io_job->deadline = run.began_at + txn->fleet->settings.timeout_ms;
    txn->space = fleet_space_of(&txn->address.space, txn->fleet->settings.match_users);
    if (!*txn->space.name)
        return ONCECACHE_OK;
    run.name = slot_name(&txn->space, hex_encode(hex, txn->address.digest, DIGEST_SIZE));
    if (txn->is_upload)
        upload_read_record(&run);

    Status status = txn_retry_conflicts(&run);
    if (status < 0 && status != ONCECACHE_E_UNAVAILABLE && run.upload)
        upload_give_up(&run, status);
    txn->upload_gone |= txn->is_upload && status == STATUS_LOCAL_FAULT;
    message_free(run.upload);
    return status == STATUS_LOCAL_FAULT ? ONCECACHE_OK : status;
}

SlotTxn *slot_txn_new(Fleet *fleet, const Address *address, const EntryId *lease_token) {
    SlotTxn *txn = NEW(SlotTxn);
    Pb__Holder *holder = &txn->request.holder;

    txn->io_job.work = slot_txn_work;
    txn->fleet = fleet;
    txn->address = *address;
    txn->hmac_keys = fleet->hmac_keys;
    txn->conditional = fleet->conditional;
    txn->lease_token = *lease_token;
    txn->request.token = txn->token;
    pb__holder__init(holder);
    holder->token = bytes_view(txn->lease_token.bytes, ONCECACHE_ID_SIZE);
    holder->daemon = bytes_view(fleet->daemon, sizeof fleet->daemon);
    holder->host = fleet->host;
    holder->ttl_ms = MIN(fleet->lease_ttl_ms, LEASE_TTL_MAX_MS);
    return txn;
}

void slot_txn_free(SlotTxn *txn) {
    entry_unref(txn->entry);
    message_free(txn->holder);
    free(txn->message);
    free(txn);
}
