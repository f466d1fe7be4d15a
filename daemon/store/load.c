#include "daemon/store/load.h"

#include "daemon/runtime/allocate.h"
#include "daemon/runtime/memory_claim.h"
#include "daemon/store/format/codec.h"
#include "daemon/store/format/records.h"
#include "proto/message.h"

/* Where parts come from: the attachments in memory, or else the disk. */
typedef struct Source {
    Database *database;
    const Address *address;
    const Attached *attached;
    Codec *codec;
    Pb__Record *record;
    Pb__Index *index;
    Parts parts; /* the attachments */
} Source;

static void source_clear_cleanup(Source *source) {
    codec_free_cleanup(&source->codec);
    message_free(source->record);
    message_free(source->index);
}

/* OK, or MISS if the record is no longer that of the entry. */
static Status source_open(Source *source, const Entry *entry) {
    Status status = record_read(source->database, source->address, &source->record);

    source->codec = codec_new();
    if (status == ONCECACHE_OK && entry && !bytes_equal(source->record->entry->id, entry->info->id))
        return ONCECACHE_MISS;
    return status;
}

/* Chunks are deleted only after their record changes, so an unchanged record means damage. */
static Status source_confirm_damage(const Source *source, Status status) {
    AUTO(message_free) Pb__Record *now = NULL;

    if (status != STATUS_DAMAGED || !source->record)
        return status;
    Status found = record_read(source->database, source->address, &now);
    if (found != ONCECACHE_OK)
        return found;
    bool same = now->serial == source->record->serial &&
                now->attachments_evicted == source->record->attachments_evicted;
    return same ? STATUS_DAMAGED : ONCECACHE_MISS;
}

static Status source_read(const Source *source, StreamKind kind, const Pb__Part *part,
                          const Pb__Extent *extent, Payload *payload) {
    return codec_read(source->codec, source->database, (StreamId){source->record->serial, kind},
                      part, extent, payload);
}

/* With a NULL payload it only checks. */
static Status required_read(const Source *source, Payload *payload) {
    Parts parts = PARTS_OF(source->record->entry);

    for (size_t i = 0; i < parts.count; i++) {
        if (payload)
            TRY(payload_align(payload));
        TRY(source_read(source, STREAM_REQUIRED, parts.items[i], source->record->extents[i],
                        payload));
    }
    return payload ? payload_seal(payload) : ONCECACHE_OK;
}

static Status required_load(Database *database, const Entry *entry, bool on_heap, Payload **out) {
    AUTO(source_clear) Source source = {.database = database, .address = &entry->address};
    AUTO(payload_unref) Payload *payload = NULL;
    const Pb__Part *last = entry->info->parts[entry->info->n_parts - 1];

    TRY(payload_new(&payload));
    payload->heap_only = on_heap;
    TRY(payload_expect(payload, last->offset + last->size));
    Status status = source_open(&source, entry);
    if (status == ONCECACHE_OK)
        status = required_read(&source, payload);
    if (status == ONCECACHE_OK)
        *out = take(payload);
    return source_confirm_damage(&source, status);
}

Status entry_load_required(Database *database, const Entry *entry, Payload **payload) {
    return required_load(database, entry, false, payload);
}

Status entry_load_required_on_heap(Database *database, const Entry *entry, Payload **payload) {
    return required_load(database, entry, true, payload);
}

static Status index_read(Source *source) {
    AUTO(payload_unref) Payload *packed = NULL;
    const Pb__Record *record = source->record;

    if (record->entry->attachment_count == 0)
        return ONCECACHE_OK;
    TRY(payload_new(&packed));
    packed->heap_only = true;
    TRY(source_read(source, STREAM_INDEX, record->index, record->index_extent, packed));
    if (message_unpack(&pb__index__descriptor, packed->data, packed->size, &source->index) < 0 ||
        source->index->n_extents != source->index->n_parts)
        return error_set(STATUS_DAMAGED, "its index of attachments is malformed");
    source->parts = PARTS_OF(source->index);
    for (size_t i = 0; record->attachments_evicted && i < source->parts.count; i++)
        if (part_is_present(source->parts.items[i]))
            source->parts.items[i]->presence = PB__PART__PRESENCE__EVICTED;
    return ONCECACHE_OK;
}

static Status source_copy(const Source *source, size_t number, Payload *payload) {
    const Pb__Part *part = source->parts.items[number];
    AUTO(memory_claim_end) MemoryClaim claim = {0};

    TRY(memory_claim_for_hit(&claim, payload ? part->size : 0, LOAD_WAIT_MS));
    if (source->attached)
        return payload_append(payload, source->attached->payload->data + part->offset, part->size);
    return source_read(source, STREAM_ATTACHED, part, source->index->extents[number], payload);
}

static Status reply_add(Pb__Attachments *reply, const Source *source, size_t number,
                        bool names_only, Payload *payload) {
    TRY(message_clone(source->parts.items[number], &reply->parts[reply->n_parts]));
    Pb__Part *part = reply->parts[reply->n_parts++];

    part->offset = 0;
    if (names_only || !part_is_present(part))
        return ONCECACHE_OK;
    TRY(payload_align(payload));
    part->offset = payload->size;
    return source_copy(source, number, payload);
}

static Status reply_fill(Pb__Attachments *reply, Source *source, const Pb__Read *read,
                         Payload *payload) {
    size_t number = read->first;

    if (source->attached)
        source->parts = PARTS_OF(source->attached->list);
    else if (source->record)
        TRY(index_read(source));
    reply->parts = allocate(source->parts.count, sizeof(Pb__Part *));
    for (; number < source->parts.count && payload->size < READ_BATCH_SIZE; number++)
        if (!*read->name || strcmp(read->name, source->parts.items[number]->name) == 0)
            TRY(reply_add(reply, source, number, read->names_only, payload));
    reply->more = !*read->name && number < source->parts.count;
    return *read->name && reply->n_parts == 0 ? ONCECACHE_MISS : payload_seal(payload);
}

Status entry_load_attachments(Database *database, const Entry *entry, const Attached *attached,
                              const Pb__Read *read, Pb__Attachments **reply_out,
                              Payload **payload_out) {
    AUTO(source_clear) Source source = {database, &entry->address, attached};
    AUTO(message_free) Pb__Attachments *reply = NEW(Pb__Attachments);
    AUTO(payload_unref) Payload *payload = NULL;
    bool on_disk = !attached && entry->info->attachment_count > 0;

    pb__attachments__init(reply);
    TRY(bytes_assign(&reply->id, entry->info->id.data, entry->info->id.len));
    TRY(payload_new(&payload));
    Status status = on_disk ? source_open(&source, entry) : ONCECACHE_OK;
    if (status == ONCECACHE_OK)
        status = reply_fill(reply, &source, read, payload);
    if (status == ONCECACHE_OK) {
        *reply_out = take(reply);
        *payload_out = take(payload);
    }
    return source_confirm_damage(&source, status);
}

static Status source_check_all(Source *source) {
    TRY(required_read(source, NULL));
    TRY(index_read(source));
    for (size_t i = 0; i < source->parts.count; i++)
        if (part_is_present(source->parts.items[i]))
            TRY(source_copy(source, i, NULL));
    return ONCECACHE_OK;
}

Status entry_verify(Database *database, const Address *address, Pb__Record **record) {
    AUTO(source_clear) Source source = {.database = database, .address = address};
    Status status = source_open(&source, NULL);

    if (status == ONCECACHE_OK)
        status = source_confirm_damage(&source, source_check_all(&source));
    *record = take(source.record);
    return status;
}
