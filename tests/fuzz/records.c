/*
 * A stored record and its chunks. The input is two bytes of length, the record, and then what each
 * stream holds. The record gets a valid digest, so that what is behind that check is reached.
 */
#include "daemon/store/format/records.h"
#include "daemon/store/format/streams.h"
#include "daemon/store/load.h"
#include "proto/message.h"
#include "tests/fuzz/fuzz.h"

static const Address address = {{"uid:1"}, {1}};
static Database *database;

static Status reserve_nothing(StreamWriter *stream, size_t size) {
    (void)stream, (void)size;
    return ONCECACHE_OK;
}

static Status store_fill(Slice record, Slice content) {
    AUTO(transaction_end) Transaction transaction = {0};
    Position key = address_key(&address);
    AUTO(free) uint8_t *value = malloc(key.size + record.size);
    uint8_t digest[DIGEST_SIZE];

    TRY(transaction_write(&transaction, database));
    TRY(streams_abandon(&transaction, 1));
    TRY(streams_collect(&transaction, 0, SIZE_MAX));
    for (StreamKind kind = STREAM_REQUIRED; kind <= STREAM_INDEX; kind++) {
        AUTO(stream_writer_clear) StreamWriter stream = {&transaction, {1, kind}, reserve_nothing};
        TRY(stream_write(&stream, content.data, content.size));
        TRY(stream_finish(&stream));
    }
    memcpy(mempcpy(value, key.bytes, key.size), record.data, record.size);
    TRY(digest_of(value, key.size + record.size, digest));
    Slice sealed = {memcpy(value + key.size - DIGEST_SIZE, digest, DIGEST_SIZE),
                    DIGEST_SIZE + record.size};
    TRY(table_put(&transaction, TABLE_ENTRIES, position_key(&key), sealed));
    return transaction_commit(&transaction);
}

static void entry_read(const Entry *entry) {
    AUTO(payload_unref) Payload *required = NULL;
    AUTO(payload_unref) Payload *attached = NULL;
    AUTO(message_free) Pb__Attachments *reply = NULL;
    Pb__Read read = PB__READ__INIT;

    if (entry_load_required(database, entry, &required) == ONCECACHE_OK)
        assert(parts_check_required(PARTS_OF(entry->info), required->size) == ONCECACHE_OK);
    if (entry_load_attachments(database, entry, NULL, &read, &reply, &attached) == ONCECACHE_OK)
        assert(parts_check_layout(PARTS_OF(reply), attached->size) == ONCECACHE_OK);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    AUTO(message_free) Pb__Record *record = NULL;

    if (!database && database_open(fuzz_store_folder(), 8 * MIB, &database) < 0)
        abort();
    if (size < 2)
        return 0;

    size_t length = MIN(data[0] + 256U * data[1], size - 2);
    if (store_fill((Slice){data + 2, length}, (Slice){data + 2 + length, size - 2 - length}) < 0)
        abort();
    (void)entry_verify(database, &address, &record);
    if (record) {
        AUTO(entry_unref) Entry *entry = entry_new(&address, take(record->entry));
        entry_read(entry);
    }
    return 0;
}
