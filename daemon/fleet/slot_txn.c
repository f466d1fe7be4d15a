/*
 * Runs one transaction, on an I/O thread. Each attempt has these steps:
 *
 * 1. Read the slot, and verify its signature. A forged or damaged slot counts as empty, so the next
 *    write repairs it.
 * 2. Decide what the slot should become (rules/slot.c).
 * 3. To publish, upload the blobs first, so that no record names parts that are not there.
 * 4. Write the slot, on condition that its version is still the one that was read.
 * 5. If the slot has an entry for us, download it and check its digests.
 *
 * The attempt is repeated if another host wrote first, or if the download was incomplete or
 * damaged; the next attempt then drops that record. Blobs that no record names any more are
 * deleted, as far as possible.
 *
 * An error of the engine fails the transaction. A fault on this host (STATUS_LOCAL_FAULT) after
 * the slot is written does not: the transaction then ends as if the fleet had nothing.
 */
#include "daemon/fleet/slot_txn.h"

#include <assert.h>

#include "base/clock.h"
#include "base/text.h"
#include "daemon/fleet/transfer.h"
#include "daemon/runtime/allocate.h"
#include "daemon/store/format/records.h"
#include "proto/message.h"

/* Each conflict means that another host made progress, so a few attempts are enough. */
#define ATTEMPTS_MAX 16
/* No worker waits for a slower transfer, which could hold its job up for hours. */
#define BYTES_PER_MS_MIN 2000
/* An upload that nobody waits for may be this many times slower before it counts as failed. */
#define UPLOAD_SLOWDOWN_MAX 100
#define UPLOAD_GRACE_MS 30000
/*
 * Attachments up to this size are uploaded before the slot is written, so that they are there as
 * soon as the entry is. Larger ones follow it, so that waiting hosts are not delayed.
 */
#define ATTACHMENTS_FIRST_MAX (4 * MIB)

/* The state that only the I/O thread needs. */
typedef struct SlotTxnRun {
    SlotTxn *txn;
    EngineConn *conn;
    ObjectName name;
    SlotRequest request;
    Pb__Record *upload;
    bool parts_sent, attachments_sent;
    EntryId broken_id;
    uint64_t renewed_at, progress_at;
    uint64_t sending_ms;       /* spent on the upload's bytes, and not waiting for its end */
    uint64_t time_left;        /* until the deadline, while that is paused */
    uint64_t bytes_downloaded; /* the whole host's total, when it was last read */
} SlotTxnRun;

/* A slot as it was read. `slot` points to `verified` or to `empty`. */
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
        return error_set(ONCECACHE_E_DENIED, "it was signed for another key or namespace");
    if ((slot->record && (!record_is_valid(slot->record) ||
                          !bytes_equal(slot->record->entry->key->digest, digest))) ||
        (holder && (holder->token.len != ONCECACHE_ID_SIZE || holder->ttl_ms > LEASE_TTL_MAX_MS ||
                    !text_is_clean(holder->host))) ||
        (slot->ending && !text_is_clean(slot->ending->message)))
        return error_set(ONCECACHE_E_DENIED, "it is malformed");
    return ONCECACHE_OK;
}

/* A slot that is missing, forged or malformed reads as empty. */
static Status slot_read(const SlotTxnRun *run, EngineConn *conn, SlotSnapshot *snapshot) {
    SlotTxn *txn = run->txn;
    const Cell *cell = &snapshot->cell;
    Status status = conn->engine->ops->read(conn, run->name.text, &snapshot->cell);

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
    } else if (!txn->result.refused) {
        log_warning("ignoring the fleet's record %s: %s", run->name.text, error_message());
        txn->result.refused = true;
    }
    return ONCECACHE_OK;
}

/* OK, or CONFLICT if another host has written the slot since it was read. */
static Status slot_write(const SlotTxnRun *run, EngineConn *conn, const SlotSnapshot *snapshot,
                         const SlotDecision *decision) {
    AUTO(free) uint8_t *signed_data = NULL;
    const SlotTxn *txn = run->txn;
    size_t size;

    if (!decision->write || txn->plan.only_reads)
        return ONCECACHE_OK;
    TRY(hmac_keys_pack_signed(&txn->hmac_keys, &decision->slot, &signed_data, &size));
    Status status =
        conn->engine->ops->write(conn, run->name.text, signed_data, size,
                                 txn->terms.conditional ? &snapshot->cell.version : NULL,
                                 decision->announce ? WRITE_ANNOUNCED : WRITE_QUIET);
    return status == STATUS_UNSUPPORTED
               ? error_set(ONCECACHE_E_PROTOCOL, "the engine has no conditional writes")
               : status;
}

static void txn_decide(SlotTxn *txn, const SlotRequest *request, const SlotSnapshot *snapshot,
                       SlotDecision *decision) {
    Clocks now = {steady_ms(), calendar_ms(), snapshot->cell.age_ms};
    slot_decide(snapshot->slot, request, now, &txn->result.observed, decision);
}

/* ---- Uploading and downloading ---- */

/*
 * Moves the transaction's deadline as a download makes progress. Each piece extends it, to at most
 * fleet.timeout from now. Downloads share the network, so the extension counts the bytes of all of
 * them. The deadline is paused while this host decodes the piece, until the call with 0 bytes.
 */
static Status on_downloaded(void *context, uint64_t bytes) {
    SlotTxnRun *run = context;
    SlotTxn *txn = run->txn;
    uint64_t deadline = txn->io_job.deadline, now = steady_ms();

    txn->bytes_in += bytes;
    /* An upload has no deadline. Otherwise 0 means that the loop has given up on this job. */
    if (deadline == 0)
        return txn->plan.uploads ? ONCECACHE_OK
                                 : error_set(ONCECACHE_E_UNAVAILABLE, "a download was too slow");
    if (bytes > 0) {
        uint64_t before = run->bytes_downloaded;
        run->bytes_downloaded =
            atomic_fetch_add(&txn->fleet->engine.bytes_downloaded, bytes) + bytes;
        run->time_left = MIN(deadline - MIN(deadline, now) +
                                 (run->bytes_downloaded - before) / BYTES_PER_MS_MIN + 1,
                             txn->fleet->settings.timeout_ms);
    }
    txn->io_job.deadline = bytes > 0 ? UINT64_MAX : now + run->time_left;
    return ONCECACHE_OK;
}

/*
 * Reads the slot during a long upload, and perhaps renews our lease. That takes a second
 * connection, as the first is in the middle of a blob. Returns how the read went.
 */
static Status slot_revisit(const SlotTxnRun *run, bool renews) {
    AUTO(snapshot_clear) SlotSnapshot snapshot = {0};
    SlotTxn *txn = run->txn;
    SlotRequest request = {.token = "", .lease_op = LEASE_OP_RENEW, .holder = run->request.holder};
    SlotDecision decision;
    EngineConn *conn;

    TRY(io_pool_conn_acquire(txn->fleet->io_pool, &conn));
    Status status = slot_read(run, conn, &snapshot);
    if (status >= 0 && renews && snapshot.slot->holder) {
        txn_decide(txn, &request, &snapshot, &decision);
        (void)slot_write(run, conn, &snapshot, &decision);
    }
    io_pool_conn_release(txn->fleet->io_pool, conn);
    return status;
}

/*
 * `bytes` is 0 while the engine waits for the server to finish a large upload, which may take
 * minutes. A frozen server looks the same, so the wait ends if the server answers nothing else.
 *
 * An upload that is too slow goes on, but its lease expires, so that other hosts compile.
 */
static Status on_uploaded(void *context, uint64_t bytes) {
    SlotTxnRun *run = context;
    SlotTxn *txn = run->txn;
    uint64_t now = steady_ms();

    txn->bytes_out += bytes;
    run->sending_ms += bytes > 0 ? now - run->progress_at : 0;
    run->progress_at = now;

    uint64_t allowed_ms = UPLOAD_GRACE_MS + txn->bytes_out / BYTES_PER_MS_MIN;
    if (run->sending_ms > UPLOAD_SLOWDOWN_MAX * allowed_ms)
        return error_set(ONCECACHE_E_UNAVAILABLE, "an upload was too slow");

    bool renews = run->request.lease_op == LEASE_OP_RELEASE && run->sending_ms <= allowed_ms;
    if ((!renews && bytes > 0) || now - run->renewed_at <= run->request.holder.ttl_ms / 3)
        return ONCECACHE_OK;
    run->renewed_at = now;

    Status status = slot_revisit(run, renews);
    return bytes == 0 && status == ONCECACHE_E_UNAVAILABLE ? status : ONCECACHE_OK;
}

static Transfer transfer_of(SlotTxnRun *run, const Pb__Record *record) {
    return (Transfer){run->conn, &run->txn->space, record,
                      record == run->upload ? on_uploaded : on_downloaded, run};
}

/* Uploads what has not been uploaded yet, and is due before or after the write of the slot. */
static Status upload_send(SlotTxnRun *run, bool slot_written) {
    Database *database = run->txn->fleet->catalog->database;
    Transfer transfer = transfer_of(run, run->upload);

    assert(run->upload);
    if (!run->parts_sent && !slot_written)
        TRY(transfer_upload_parts(&transfer, database));
    run->parts_sent |= !slot_written;
    if (run->attachments_sent ||
        (!slot_written && run->upload->attached_bytes > ATTACHMENTS_FIRST_MAX))
        return ONCECACHE_OK;
    run->attachments_sent = true;
    return transfer_upload_attachments(&transfer, database);
}

/*
 * OK, or CONFLICT if the entry's parts are incomplete or damaged. The request then names its id, so
 * that the next attempt drops it. Attachments that are missing or damaged are left out.
 */
static Status entry_download(SlotTxnRun *run, const Pb__Record *record) {
    AUTO(payload_unref) Payload *required = NULL;
    SlotTxn *txn = run->txn;
    Transfer transfer = transfer_of(run, record);
    Pb__Entry *info;

    Status status = transfer_download_parts(&transfer, &required);
    if (status == ONCECACHE_MISS || status == STATUS_DAMAGED) {
        if (status == STATUS_DAMAGED)
            log_warning("ignoring the fleet's entry in %s: %s", run->name.text, error_message());
        txn->result.refused |= status == STATUS_DAMAGED;
        txn->result.incomplete |= status == ONCECACHE_MISS;
        run->request.broken_id =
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
    if (txn->plan.wants_attachments && info->attachment_count > 0)
        status = transfer_download_attachments(&transfer, &txn->entry->attached);
    if (!txn->entry->attached) {
        info->fleet_attachments = info->attachment_count;
        info->attachment_count = info->attachment_bytes = 0;
    }
    txn->result.refused |= status == STATUS_DAMAGED;
    return status == STATUS_DAMAGED ? ONCECACHE_OK : MIN(status, ONCECACHE_OK);
}

/* ---- The transaction ---- */

static Status txn_keep_outcome(SlotTxn *txn, const SlotDecision *decision) {
    if (decision->outcome == OUTCOME_BUSY && message_clone(decision->slot.holder, &txn->holder) < 0)
        return STATUS_LOCAL_FAULT;
    if (decision->outcome == OUTCOME_FAILED &&
        !(txn->message = strdup(decision->slot.ending->message)))
        return STATUS_LOCAL_FAULT;
    txn->result.outcome = decision->outcome;
    txn->result.holder = txn->holder;
    txn->result.message = txn->message;
    if (decision->outcome == OUTCOME_FOUND) {
        txn->result.entry = txn->entry->info;
        txn->result.attached = txn->entry->attached != NULL;
    }
    return ONCECACHE_OK;
}

/* OK, or CONFLICT to try again. */
static Status txn_attempt(SlotTxnRun *run) {
    AUTO(snapshot_clear) SlotSnapshot snapshot = {0};
    SlotTxn *txn = run->txn;
    SlotDecision decision;
    Status status = ONCECACHE_OK;

    TRY(slot_read(run, run->conn, &snapshot));
    txn_decide(txn, &run->request, &snapshot, &decision);
    if (decision.outcome == OUTCOME_STORED && decision.slot.record == run->upload)
        status = upload_send(run, false);
    /* The entry has left the store meanwhile. The tombstones and the release must still be sent. */
    if (status == STATUS_LOCAL_FAULT) {
        txn->result.upload_gone = true;
        run->request.upload = NULL;
        return STATUS_CONFLICT;
    }
    TRY(status);

    status = slot_write(run, run->conn, &snapshot, &decision);
    if (status == ONCECACHE_OK && decision.outcome == OUTCOME_FOUND)
        status = entry_download(run, decision.slot.record);
    if (status != ONCECACHE_OK)
        return status;
    if (decision.dropped && !txn->plan.only_reads) {
        Transfer transfer = transfer_of(run, decision.dropped);
        transfer_remove(&transfer);
    }
    return txn_keep_outcome(txn, &decision);
}

/* Leaves `run->upload` NULL if the store no longer has that entry. */
static void upload_read_record(SlotTxnRun *run) {
    AUTO(message_free) Pb__Record *record = NULL;
    SlotTxn *txn = run->txn;

    txn->result.upload_gone =
        record_read(txn->fleet->catalog->database, &txn->address, &record) != ONCECACHE_OK ||
        !bytes_equal(record->entry->id, bytes_view(txn->plan.upload_id.bytes, ONCECACHE_ID_SIZE)) ||
        (!*record->entry->host && string_assign(&record->entry->host, txn->fleet->host) < 0);
    if (!txn->result.upload_gone)
        run->request.upload = run->upload = take(record);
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
    if (txn->result.outcome == OUTCOME_STORED) {
        /* The publish has ended the lease, so the remaining upload must not renew it. */
        run->request.lease_op = LEASE_OP_NONE;
        return upload_send(run, true);
    }
    /* The parts went up, but the record did not. */
    if (run->parts_sent) {
        Transfer transfer = transfer_of(run, run->upload);
        transfer_remove(&transfer);
    }
    return ONCECACHE_OK;
}

static Status slot_txn_work(IoJob *io_job, EngineConn *conn) {
    SlotTxn *txn = CONTAINER_OF(io_job, SlotTxn, io_job);
    Fleet *fleet = txn->fleet;
    uint64_t now = steady_ms();
    SlotTxnRun run = {.txn = txn,
                      .conn = conn,
                      .request = txn_plan_request(&txn->plan, &txn->terms, fleet->host,
                                                  bytes_view(fleet->daemon, sizeof fleet->daemon)),
                      .renewed_at = now,
                      .progress_at = now,
                      .bytes_downloaded = fleet->engine.bytes_downloaded};
    char hex[DIGEST_HEX_SIZE];

    /* No local worker waits for an upload. The engine's timeouts and on_uploaded() bound it. */
    if (!txn->plan.uploads)
        io_job->deadline = now + txn->terms.timeout_ms + txn->terms.write_interval_ms;
    TRY(space_names_resolve(fleet->space_names, &txn->address.space, &txn->space));
    if (!*txn->space.name) {
        txn->result.end = TXN_UNSHARED;
        return ONCECACHE_OK;
    }
    run.name = slot_name(&txn->space, hex_encode(hex, txn->address.digest, DIGEST_SIZE));
    if (txn->plan.uploads)
        upload_read_record(&run);

    Status status = txn_retry_conflicts(&run);
    message_free(run.upload);
    return status == STATUS_LOCAL_FAULT ? ONCECACHE_OK : status;
}

SlotTxn *slot_txn_new(Fleet *fleet, const Address *address, const TxnPlan *plan) {
    SlotTxn *txn = NEW(SlotTxn);

    txn->io_job.work = slot_txn_work;
    txn->fleet = fleet;
    txn->address = *address;
    txn->plan = *plan;
    txn->hmac_keys = fleet->hmac_keys;
    txn->terms = fleet->replicator.terms;
    txn->result.observed = plan->observed;
    return txn;
}

void slot_txn_free(SlotTxn *txn) {
    entry_unref(txn->entry);
    message_free(txn->holder);
    free(txn->message);
    free(txn);
}
