/*
 * Keeps each key's outbox in the store, so that uploads and tombstones survive a restart, and lets
 * `run` and the shutdown wait for them.
 *
 * A row is written by the store's writer, in order with the entries. If that fails, the outbox is
 * still sent from memory. A row that is sent twice costs at most a compile, where a recompile's
 * purge deletes a later entry.
 */
#include <assert.h>

#include "base/clock.h"
#include "daemon/fleet/fleet_state.h"
#include "daemon/runtime/allocate.h"
#include "daemon/store/format/usage.h"
#include "proto/message.h"

#define DRAIN_MS 10000
#define DRAIN_POLL_MS 10

/* ---- The rows ---- */

#define ROW_PREFIX "outbox/"
#define ROW_PREFIX_SIZE (sizeof ROW_PREFIX - 1)

typedef struct RowWrite {
    WriteJob job;
    Position key;
    size_t size; /* 0 deletes the row */
    uint8_t packed[];
} RowWrite;

static Position row_key(const Address *address) {
    Position key = {ROW_PREFIX, ROW_PREFIX_SIZE}, rest = address_key(address);

    static_assert(ROW_PREFIX_SIZE + sizeof(Address) <= TABLE_KEY_MAX, "a row's key must fit");
    memcpy(key.bytes + key.size, rest.bytes, rest.size);
    key.size += rest.size;
    return key;
}

static Status row_write(WriteJob *job, Batch *batch) {
    const RowWrite *row = CONTAINER_OF(job, RowWrite, job);

    /* Nothing is evicted for a row: it is far smaller than the entry or the record that it is for.
     */
    TRY(batch_spend(batch));
    if (row->size == 0)
        return MIN(table_delete(&batch->transaction, TABLE_META, position_key(&row->key)),
                   ONCECACHE_OK);
    return table_put(&batch->transaction, TABLE_META, position_key(&row->key),
                     (Slice){row->packed, row->size});
}

static void row_written(WriteJob *job, Status status) {
    /* No warning, as the store reports a failing disk. */
    if (status < 0)
        log_debug("cannot save the list of pending uploads, which a restart would lose: %s",
                  error_message());
    free(CONTAINER_OF(job, RowWrite, job));
}

/* The loop's clock does not outlast a reboot, so the rows have the calendar's. */
static uint64_t time_convert(uint64_t time, uint64_t from_now, uint64_t to_now, uint64_t limit) {
    return to_now + MIN(time - MIN(time, from_now), limit);
}

void outbox_save(Replicator *replicator, const Replica *replica) {
    const Outbox *outbox = &replica->sync.outbox;
    Fleet *fleet = fleet_of(replicator);
    uint64_t now = fleet_now(fleet), date = calendar_ms();
    Pb__Outbox saved = PB__OUTBOX__INIT;

    if (outbox->upload != UPLOAD_NONE) {
        saved.upload_id = id_view(&outbox->upload_id);
        saved.upload_expires_ms = time_convert(outbox->upload_expires_at, now, date, UINT64_MAX);
    }
    if (outbox->tombstones.count > 0) {
        saved.tombstones =
            bytes_view(outbox->tombstones.ids, outbox->tombstones.count * sizeof(EntryId));
        saved.tombstones_expire_ms =
            time_convert(outbox->tombstones_expire_at, now, date, UINT64_MAX);
    }
    /* A purge that spares nothing is for an `rm`, which a restart makes fail. */
    if (outbox->purge.active && *outbox->purge.spared_token) {
        saved.spared_token = (char *)outbox->purge.spared_token;
        saved.purge_expires_ms = time_convert(outbox->purge_expires_at, now, date, UINT64_MAX);
    }

    FleetSpace space;
    if (!outbox_is_empty(outbox) &&
        space_names_peek(fleet->space_names, &replica->address.space, &space) == SHARING_YES)
        saved.space = space.name;

    size_t size = pb__outbox__get_packed_size(&saved);
    RowWrite *row = allocate(1, sizeof *row + size);
    row->job = (WriteJob){.write = row_write, .done = row_written, .size = size};
    row->key = row_key(&replica->address);
    row->size = pb__outbox__pack(&saved, row->packed);
    writer_submit(fleet->catalog->writer, &row->job);
}

typedef struct Restored {
    Address address;
    Outbox outbox;
    struct Restored *next;
} Restored;

typedef struct RestoreTask {
    Task task;
    Fleet *fleet;
    uint64_t now;
    Restored *rows;
    bool done;
} RestoreTask;

/* Leaves out whatever is malformed. */
static Outbox outbox_unpack(const RestoreTask *restore, const Address *address, Slice value) {
    AUTO(message_free) Pb__Outbox *saved = NULL;
    Outbox outbox = {UPLOAD_NONE};
    uint64_t now = restore->now, date = calendar_ms();

    if (message_unpack(&pb__outbox__descriptor, value.data, value.size, &saved) < 0)
        return outbox;
    space_names_recall(restore->fleet->space_names, &address->space, saved->space);
    if (saved->upload_id.len == sizeof outbox.upload_id) {
        outbox.upload = UPLOAD_READY;
        memcpy(&outbox.upload_id, saved->upload_id.data, sizeof outbox.upload_id);
    }
    for (size_t at = 0; at + sizeof(EntryId) <= saved->tombstones.len; at += sizeof(EntryId))
        tombstones_add(&outbox.tombstones, saved->tombstones.data + at);
    outbox.purge.active = *saved->spared_token;
    snprintf(outbox.purge.spared_token, sizeof outbox.purge.spared_token, "%s",
             saved->spared_token);
    outbox.upload_expires_at = time_convert(saved->upload_expires_ms, date, now, UPLOAD_AGE_MAX_MS);
    outbox.purge_expires_at = time_convert(saved->purge_expires_ms, date, now, UPLOAD_AGE_MAX_MS);
    outbox.tombstones_expire_at =
        time_convert(saved->tombstones_expire_ms, date, now, TOMBSTONE_MS);
    return outbox;
}

static Status restore_work(Task *task) {
    RestoreTask *restore = CONTAINER_OF(task, RestoreTask, task);
    AUTO(transaction_end) Transaction transaction = {0};
    Position position = {ROW_PREFIX, ROW_PREFIX_SIZE};
    Slice value;
    Address address;

    TRY(transaction_read(&transaction, restore->fleet->catalog->database));
    for (;;) {
        Status status = table_next(&transaction, TABLE_META, &position, &value);
        if (status != ONCECACHE_OK || position.size < ROW_PREFIX_SIZE ||
            memcmp(position.bytes, ROW_PREFIX, ROW_PREFIX_SIZE) != 0)
            return status;
        if (!address_from_key(&address, (Slice){position.bytes + ROW_PREFIX_SIZE,
                                                position.size - ROW_PREFIX_SIZE}))
            continue;

        Restored *row = NEW(Restored);
        *row = (Restored){address, outbox_unpack(restore, &address, value), restore->rows};
        restore->rows = row;
    }
}

static void restore_done(Task *task, Status status) {
    RestoreTask *restore = CONTAINER_OF(task, RestoreTask, task);
    Fleet *fleet = restore->fleet;

    if (status < 0)
        log_warning("cannot read the list of pending uploads to the fleet: %s", error_message());
    for (Restored *row; (row = restore->rows); free(row)) {
        restore->rows = row->next;
        /* A host that has become read-only sends nothing, but still refuses the tombstoned ids. */
        if (fleet->settings.read_only)
            row->outbox = (Outbox){.tombstones = row->outbox.tombstones,
                                   .tombstones_expire_at = row->outbox.tombstones_expire_at};
        replicator_restore(&fleet->replicator, &row->address, &row->outbox, fleet_now(fleet));
    }
    restore->done = true;
}

void outbox_restore(Fleet *fleet) {
    RestoreTask restore = {.fleet = fleet, .now = fleet_now(fleet)};

    task_start(&restore.task, fleet->loop, NULL, 0, restore_work, restore_done);
    while (!restore.done)
        uv_run(fleet->loop, UV_RUN_ONCE);
}

/* ---- Waiting for it ---- */

struct FleetFlush {
    Fleet *fleet;
    Address routine;
    uint64_t routine_until; /* it is only a hint, and worth one timeout at most */
    size_t sent, count;     /* nothing more is expected of the addresses before `sent` */
    Address addresses[];
};

static bool job_includes(const char *outer, const char *job) {
    size_t length = strlen(outer);
    return strncmp(outer, job, length) == 0 && (!job[length] || job[length] == '.');
}

FleetFlush *fleet_flush_begin(Fleet *fleet, const Namespace *space, const char *job,
                              const uint8_t routine[DIGEST_SIZE]) {
    if (!fleet)
        return NULL;

    const Replicator *replicator = &fleet->replicator;
    FleetFlush *flush = allocate(1, sizeof *flush + replicator->outbox_keys * sizeof(Address));
    flush->fleet = fleet;
    if (routine) {
        flush->routine.space = *space;
        memcpy(flush->routine.digest, routine, DIGEST_SIZE);
        flush->routine_until = fleet_now(fleet) + fleet->settings.timeout_ms;
    }
    for (const Replica *replica = replicator->replicas; replica; replica = replica->hh.next) {
        bool is_wanted =
            !space || (namespace_equal(space, &replica->address.space) &&
                       (outbox_deletes(&replica->sync.outbox) || job_includes(job, replica->job)));
        if (replica->in_outbox && is_wanted && !fleet->settings.read_only)
            flush->addresses[flush->count++] = replica->address;
    }
    return flush;
}

static bool flush_is_sending(FleetFlush *flush) {
    for (; flush->sent < flush->count; flush->sent++) {
        const Replica *replica =
            replicator_find(&flush->fleet->replicator, &flush->addresses[flush->sent]);
        if (replica && key_sync_is_sending(&replica->sync))
            return true;
    }
    return false;
}

bool fleet_flush_is_over(FleetFlush *flush) {
    if (!flush)
        return true;

    const Fleet *fleet = flush->fleet;
    const Replicator *replicator = &fleet->replicator;
    if (fleet_is_up(fleet))
        return replicator->terms.refuses_writes ||
               (!flush_is_sending(flush) && (fleet_now(fleet) >= flush->routine_until ||
                                             !routine_is_syncing(fleet, &flush->routine)));
    /* A failover is worth the wait, as it is for a host that waits for a compile. */
    return flush->sent == flush->count || !fleet->has_joined ||
           fleet_now(fleet) >= replicator->health.since + replicator->terms.lease_ttl_ms;
}

size_t fleet_flush_unsent(const FleetFlush *flush) {
    size_t left = 0;

    for (size_t i = 0; flush && i < flush->count; i++) {
        const Replica *replica = replicator_find(&flush->fleet->replicator, &flush->addresses[i]);
        left += replica && replica->in_outbox;
    }
    return left;
}

static void on_drain_timer(uv_timer_t *timer) {
    (void)timer;
}

void fleet_drain(Fleet *fleet) {
    if (!fleet)
        return;

    AUTO(free) FleetFlush *flush = fleet_flush_begin(fleet, NULL, NULL, NULL);
    uint64_t began = fleet_now(fleet);
    /* It only wakes the loop, so that the bound holds while nothing else happens. */
    uv_timer_start(&fleet->drain_timer, on_drain_timer, DRAIN_POLL_MS, DRAIN_POLL_MS);
    while (fleet_is_up(fleet) && (!fleet_flush_is_over(flush) || routine_is_syncing(fleet, NULL)) &&
           fleet->drained_ms + fleet_now(fleet) - began < DRAIN_MS)
        uv_run(fleet->loop, UV_RUN_ONCE);
    uv_timer_stop(&fleet->drain_timer);
    fleet->drained_ms += fleet_now(fleet) - began;
}
