#include "daemon/fleet/transfer.h"

#include "daemon/fleet/stream_decoder.h"
#include "daemon/runtime/allocate.h"
#include "proto/message.h"

static uint64_t stream_size(const Pb__Record *record, StreamKind kind) {
    return kind == STREAM_REQUIRED ? record->required_bytes
           : kind == STREAM_INDEX  ? record->index_bytes
                                   : record->attached_bytes;
}

static Status blamed_on_us(Status status) {
    return status < 0 ? STATUS_LOCAL_FAULT : status;
}

/* ---- Sending ---- */

typedef struct Sending {
    const Cargo *cargo;
    Database *database;
    StreamId id;
} Sending;

static Status stream_source(void *context, uint64_t offset, void *buffer, size_t size) {
    const Sending *sending = context;

    /* Frame by frame, as a long read would hold up the store's writer. */
    for (size_t done = 0, piece; done < size; done += piece) {
        piece = MIN(size - done, 4 * MIB);
        TRY(blamed_on_us(stream_read(sending->database, sending->id, offset + done,
                                     (uint8_t *)buffer + done, piece)));
    }
    return sending->cargo->progress(sending->cargo->context, size);
}

static Status stream_send(const Cargo *cargo, Database *database, StreamKind kind) {
    Sending sending = {cargo, database, {cargo->record->serial, kind}};
    uint64_t size = stream_size(cargo->record, kind);

    if (size == 0)
        return ONCECACHE_OK;
    return cargo->engine->site->kind->put_blob(
        cargo->engine, blob_name(cargo->space, cargo->record->entry, kind).text, size,
        stream_source, &sending);
}

Status cargo_send_parts(const Cargo *cargo, Database *database) {
    return stream_send(cargo, database, STREAM_REQUIRED);
}

Status cargo_send_attachments(const Cargo *cargo, Database *database) {
    Status status = stream_send(cargo, database, STREAM_ATTACHED);

    if (status >= 0)
        status = stream_send(cargo, database, STREAM_INDEX);
    /* They are the first to be evicted, and the entry is good without them. */
    return status == STATUS_LOCAL_FAULT ? ONCECACHE_OK : status;
}

/* ---- Fetching ---- */

typedef struct Fetching {
    const Cargo *cargo;
    Unpacker *unpacker;
} Fetching;

static Status unpacking_judge(Status status) {
    return status == STATUS_DAMAGED ? status : blamed_on_us(status);
}

static Status stream_sink(void *context, const void *data, size_t size) {
    const Fetching *fetching = context;

    TRY(fetching->cargo->progress(fetching->cargo->context, size));

    Failure unpacked;
    failure_keep(&unpacked, unpacking_judge(unpacker_feed(fetching->unpacker, data, size)));
    TRY(fetching->cargo->progress(fetching->cargo->context, 0));
    return failure_raise(&unpacked);
}

static Status stream_fetch(const Cargo *cargo, StreamKind kind, Parts parts, Payload **payload) {
    AUTO(unpacker_clear) Unpacker unpacker = {0};
    uint64_t size = stream_size(cargo->record, kind);
    Status status = ONCECACHE_OK;

    TRY(unpacking_judge(unpacker_begin(&unpacker, parts)));
    if (size > 0)
        status = cargo->engine->site->kind->get_blob(
            cargo->engine, blob_name(cargo->space, cargo->record->entry, kind).text, size,
            stream_sink, &(Fetching){cargo, &unpacker});
    return status == ONCECACHE_OK ? unpacking_judge(unpacker_finish(&unpacker, payload)) : status;
}

Status cargo_fetch_parts(const Cargo *cargo, Payload **payload) {
    return stream_fetch(cargo, STREAM_REQUIRED, PARTS_OF(cargo->record->entry), payload);
}

/* The index, as the list that a client would have sent. */
static Status list_fetch(const Cargo *cargo, Pb__Attach **list) {
    AUTO(payload_unref) Payload *packed = NULL;
    AUTO(message_free) Pb__Index *index = NULL;
    Pb__Part *described = cargo->record->index;

    Status status = stream_fetch(cargo, STREAM_INDEX, (Parts){&described, 1}, &packed);
    if (status != ONCECACHE_OK)
        return status;
    if (message_unpack(&pb__index__descriptor, packed->data, packed->size, &index) < 0)
        return STATUS_DAMAGED;
    *list = NEW(Pb__Attach);
    pb__attach__init(*list);
    (*list)->parts = take(index->parts);
    (*list)->n_parts = index->n_parts;
    index->n_parts = 0;
    for (size_t i = 0; cargo->record->attachments_evicted && i < (*list)->n_parts; i++)
        if (part_is_present((*list)->parts[i]))
            (*list)->parts[i]->presence = PB__PART__PRESENCE__EVICTED;
    return ONCECACHE_OK;
}

Status cargo_fetch_attachments(const Cargo *cargo, Attached **attached) {
    AUTO(message_free) Pb__Attach *list = NULL;
    AUTO(payload_unref) Payload *payload = NULL;

    Status status = list_fetch(cargo, &list);
    if (status == ONCECACHE_OK)
        status = stream_fetch(cargo, STREAM_ATTACHED, PARTS_OF(list), &payload);
    if (status != ONCECACHE_OK)
        return status;
    if (parts_check_attached(PARTS_OF(list), payload->size) < 0)
        return STATUS_DAMAGED;
    *attached = attached_new(take(list), take(payload));
    return ONCECACHE_OK;
}

void cargo_remove(const Cargo *cargo) {
    for (StreamKind kind = STREAM_REQUIRED; kind <= STREAM_INDEX; kind++) {
        uint64_t size = stream_size(cargo->record, kind);
        if (size > 0 &&
            cargo->engine->site->kind->remove_blob(
                cargo->engine, blob_name(cargo->space, cargo->record->entry, kind).text, size) < 0)
            return;
    }
}
