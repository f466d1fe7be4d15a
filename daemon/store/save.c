#include "daemon/store/save.h"

#include "daemon/runtime/allocate.h"
#include "daemon/store/format/records.h"
#include "proto/message.h"

/* One written stream. */
typedef struct Written {
    Pb__Extent **extents; /* one for each part */
    size_t count;
    uint64_t size;
} Written;

static void written_clear(Written *written) {
    for (size_t i = 0; i < written->count; i++)
        message_free(written->extents[i]);
    free(written->extents);
    *written = (Written){0};
}

static void written_clear_cleanup(Written *written) {
    written_clear(written);
}

/* With a NULL payload, every extent is empty. */
static Status parts_write(Batch *batch, StreamWriter start, Parts parts, const uint8_t *payload,
                          Written *written) {
    AUTO(stream_writer_clear) StreamWriter stream = start;

    written->extents = allocate(parts.count, sizeof(Pb__Extent *));
    written->count = parts.count;
    for (size_t i = 0; i < parts.count; i++) {
        const Pb__Part *part = parts.items[i];
        bool present = payload && part_is_present(part);
        TRY(codec_write(batch->codec, &stream, present ? payload + part->offset : NULL,
                        present ? part->size : 0, &written->extents[i]));
    }
    written->size = stream.size;
    return stream_finish(&stream);
}

/*
 * If the uncompressed size does not fit, this compresses once just to learn the real size. That
 * costs less than evicting much of the store for an entry that cannot fit.
 */
static Status parts_check_fit(Batch *batch, const Entry *entry, StreamKind kind, uint64_t beside) {
    AUTO(written_clear) Written counted = {0};
    bool attached = kind == STREAM_ATTACHED;
    Parts parts = attached ? PARTS_OF(entry->attached->list) : PARTS_OF(entry->info);
    const Payload *payload = attached ? entry->attached->payload : entry->required;

    for (uint64_t size = payload->size;; size = counted.size) {
        Status status =
            eviction_check_entry(&batch->evictor, &batch->transaction, &entry->address.space,
                                 beside + (attached ? 0 : size), attached ? size : 0);
        if (status >= 0 || counted.extents)
            return status;
        TRY(parts_write(batch, (StreamWriter){0}, parts, payload->data, &counted));
    }
}

static Status attachments_write(Batch *batch, const Entry *entry, Pb__Record *record,
                                Written *written) {
    Parts parts = PARTS_OF(entry->attached->list);
    StreamId id = {record->serial, STREAM_ATTACHED};

    Status status = parts_check_fit(batch, entry, STREAM_ATTACHED, record->required_bytes);
    if (status >= 0)
        status = parts_write(batch, batch_stream(batch, id), parts, entry->attached->payload->data,
                             written);
    record->attached_bytes = status >= 0 ? written->size : 0;
    if (status != ONCECACHE_E_LIMIT && status != STATUS_NO_ROOM)
        return status;

    log_info("the attachments of %s are not kept: %s", entry_label(entry).text, error_message());
    record->attachments_evicted = true;
    written_clear(written);
    TRY(stream_abandon(&batch->transaction, id));
    return parts_write(batch, (StreamWriter){0}, parts, NULL, written);
}

/* Writes the attachments and then their index, and notes both in the record. */
static Status index_write(Batch *batch, const Entry *entry, Pb__Record *record,
                          Written *index_written) {
    AUTO(written_clear) Written written = {0};
    AUTO(free) uint8_t *packed = NULL;
    Pb__Index index = PB__INDEX__INIT;
    size_t size;

    TRY(attachments_write(batch, entry, record, &written));
    index.parts = entry->attached->list->parts;
    index.extents = written.extents;
    index.n_parts = index.n_extents = written.count;
    TRY(message_pack(&index, 0, &packed, &size));

    record->index->size = size;
    TRY(digest_of(packed, size, record->index->sha256.data));
    TRY(parts_write(batch, batch_stream(batch, (StreamId){record->serial, STREAM_INDEX}),
                    (Parts){&record->index, 1}, packed, index_written));
    record->index_extent = index_written->extents[0];
    record->index_bytes = index_written->size;
    return ONCECACHE_OK;
}

/* A pin belongs to the key, so a replacement inherits it, if the limits on pins allow. */
static Status record_put_keeping_pin(Batch *batch, const Address *address, Pb__Record *record) {
    UsageRow old;

    TRY(usage_get(&batch->transaction, address, &old));
    TRY(record_put(&batch->transaction, address, record));
    Status status = old.pinned ? eviction_pin(&batch->evictor, &batch->transaction, address, true)
                               : ONCECACHE_OK;
    return status == ONCECACHE_E_LIMIT ? ONCECACHE_OK : status;
}

static Status entry_write(Batch *batch, const Entry *entry) {
    AUTO(written_clear) Written required = {0};
    AUTO(written_clear) Written index_written = {0};
    Pb__Record record = PB__RECORD__INIT;
    Pb__Part index = PB__PART__INIT;
    uint8_t index_digest[DIGEST_SIZE];
    Parts parts = PARTS_OF(entry->info);
    size_t info_size = pb__entry__get_packed_size(entry->info);

    TRY(parts_check_fit(batch, entry, STREAM_REQUIRED, info_size));
    TRY(batch_grow(batch, VICTIM_ENTRY, eviction_change_size(&batch->evictor) + info_size));
    TRY(streams_begin(&batch->transaction, &record.serial));
    batch->evictor.busy_serial = batch->newest_serial = record.serial;
    batch->evictor.protected_from = MIN(batch->evictor.protected_from, record.serial);
    TRY(parts_write(batch, batch_stream(batch, (StreamId){record.serial, STREAM_REQUIRED}), parts,
                    entry->required->data, &required));
    record.entry = entry->info;
    record.extents = required.extents;
    record.n_extents = required.count;
    record.required_bytes = required.size;
    if (entry->attached) {
        index.sha256 = bytes_view(index_digest, sizeof index_digest);
        record.index = &index;
        TRY(index_write(batch, entry, &record, &index_written));
    }
    return record_put_keeping_pin(batch, &entry->address, &record);
}

Status entry_save(Batch *batch, const Entry *entry) {
    if (!entry->info) {
        TRY(batch_spend(batch));
        return record_delete(&batch->transaction, &entry->address);
    }
    Status status = entry_write(batch, entry);
    batch->evictor.busy_serial = 0;
    return status;
}
