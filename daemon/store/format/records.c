#include "daemon/store/format/records.h"

#include <zstd.h>
#include <zstd_errors.h>

#include "daemon/store/format/streams.h"
#include "proto/message.h"
#include "proto/parts.h"

/*
 * A record is mostly its key's field names and texts. From this size on it is compressed, since
 * one of over half a page would take a page to itself.
 */
#define COMPRESSED_FROM KIB
#define COMPRESSION_LEVEL 3
#define RECORD_SIZE_MAX MESSAGE_SIZE_MAX

/* `value` is the stored form: space for the digest, followed by the packed record. */
static Status record_digest(const Position *key, Slice value, uint8_t digest[DIGEST_SIZE]) {
    AUTO(hasher_free) Hasher *hasher = NULL;

    TRY(hasher_new(&hasher));
    TRY(hasher_add(hasher, key->bytes, key->size));
    TRY(hasher_add(hasher, (const uint8_t *)value.data + DIGEST_SIZE, value.size - DIGEST_SIZE));
    return hasher_finish(hasher, digest);
}

bool record_is_valid(const Pb__Record *record) {
    const Pb__Entry *entry = record->entry;

    if (!entry || !entry->key || entry->key->digest.len != DIGEST_SIZE ||
        entry->id.len != ONCECACHE_ID_SIZE || entry->n_parts == 0 ||
        record->n_extents != entry->n_parts ||
        (entry->attachment_count > 0 && (!record->index || !record->index_extent)))
        return false;

    const Pb__Part *last = entry->parts[entry->n_parts - 1];
    return parts_check_required(PARTS_OF(entry), last->offset + last->size) == ONCECACHE_OK;
}

/* A packed Record never starts with zstd's magic number, so no flag is needed. */
static Status record_unpack(const uint8_t *data, size_t size, Pb__Record **out) {
    unsigned long long plain_size = ZSTD_getFrameContentSize(data, size);

    if (plain_size == ZSTD_CONTENTSIZE_ERROR)
        return message_unpack(&pb__record__descriptor, data, size, out);
    if (plain_size == 0 || plain_size > RECORD_SIZE_MAX)
        return STATUS_DAMAGED;

    AUTO(free) uint8_t *plain = malloc(plain_size);
    if (!plain)
        return error_no_memory();
    size_t result = ZSTD_decompress(plain, plain_size, data, size);
    if (ZSTD_getErrorCode(result) == ZSTD_error_memory_allocation)
        return error_no_memory();
    if (result != plain_size)
        return STATUS_DAMAGED;
    return message_unpack(&pb__record__descriptor, plain, plain_size, out);
}

Status record_get(Transaction *transaction, const Address *address, Pb__Record **out) {
    AUTO(message_free) Pb__Record *record = NULL;
    Position key = address_key(address);
    uint8_t digest[DIGEST_SIZE];
    Slice value;

    Status status = table_get(transaction, TABLE_ENTRIES, position_key(&key), &value);
    if (status != ONCECACHE_OK)
        return status;
    if (value.size < DIGEST_SIZE)
        return error_set(STATUS_DAMAGED, "its record is cut short");
    TRY(record_digest(&key, value, digest));
    if (memcmp(digest, value.data, DIGEST_SIZE) != 0)
        return error_set(STATUS_DAMAGED, "its record fails its digest");
    status =
        record_unpack((const uint8_t *)value.data + DIGEST_SIZE, value.size - DIGEST_SIZE, &record);
    if (status == ONCECACHE_E_SYSTEM)
        return status;
    if (status < 0 || !record_is_valid(record))
        return error_set(STATUS_DAMAGED, "its record is malformed");
    record->stored_size = value.size - DIGEST_SIZE;
    *out = take(record);
    return ONCECACHE_OK;
}

Status record_read(Database *database, const Address *address, Pb__Record **record) {
    AUTO(transaction_end) Transaction transaction = {0};
    TRY(transaction_read(&transaction, database));
    return record_get(&transaction, address, record);
}

Status record_seek(Transaction *transaction, Address *address) {
    Position key = address_key(address);
    size_t prefix = key.size - DIGEST_SIZE;
    Slice found = position_key(&key), value;

    Status status = table_seek(transaction, TABLE_ENTRIES, &found, &value);
    if (status != ONCECACHE_OK)
        return status;
    if (found.size != key.size || memcmp(found.data, key.bytes, prefix) != 0)
        return ONCECACHE_MISS;
    memcpy(address->digest, (const uint8_t *)found.data + prefix, DIGEST_SIZE);
    return ONCECACHE_OK;
}

/*
 * A value of over half a page takes a whole page. Smaller ones share pages that are about 2/3 full.
 */
uint64_t stream_footprint(uint64_t size, size_t page_size) {
    const uint64_t chunk = page_size - PAGE_HEADER_SIZE, row = 32;
    uint64_t rest = size % chunk, whole_pages = size / chunk;

    if (rest + row + PAGE_HEADER_SIZE > page_size / 2)
        return (whole_pages + 1) * (page_size + row);
    return whole_pages * (page_size + row) + (rest == 0 ? 0 : (rest + row) * 3 / 2);
}

UsageRow record_usage(const Pb__Record *record, size_t page_size) {
    return (UsageRow){
        .serial = record->serial,
        .used_ms = entry_here_ms(record->entry),
        .compile_ns = record->entry->compile_ns,
        .base_bytes = ENTRY_FOOTPRINT + stream_footprint(record->stored_size, page_size) +
                      stream_footprint(record->required_bytes, page_size) +
                      stream_footprint(record->index_bytes, page_size),
        .attached_bytes = stream_footprint(record->attached_bytes, page_size),
    };
}

static bool usage_counts_in_pages_of(const UsageRow *row, const Pb__Record *record, size_t size) {
    UsageRow expected = record_usage(record, size);

    return row->serial == expected.serial && row->base_bytes == expected.base_bytes &&
           row->attached_bytes == expected.attached_bytes;
}

/* Format 1 also admits a row that counts pages of 4 KiB in a store whose pages are larger. */
bool record_matches_usage(const Pb__Record *record, const UsageRow *row, size_t page_size) {
    return usage_counts_in_pages_of(row, record, page_size) ||
           usage_counts_in_pages_of(row, record, STORE_PAGE_SIZE_MIN);
}

Status record_delete(Transaction *transaction, const Address *address) {
    Position key = address_key(address);
    UsageRow row;

    Status status = usage_get(transaction, address, &row);
    TRY(status);
    if (status == ONCECACHE_OK) {
        TRY(streams_abandon(transaction, row.serial));
        TRY(usage_change(transaction, address, &row, NULL));
    }
    return table_delete(transaction, TABLE_ENTRIES, position_key(&key));
}

/* Compresses in place, and only if that makes the record smaller. */
static void packed_compress(uint8_t *data, size_t *size) {
    AUTO(free) uint8_t *frame = *size >= COMPRESSED_FROM ? malloc(*size) : NULL;

    if (!frame)
        return;
    size_t result = ZSTD_compress(frame, *size, data, *size, COMPRESSION_LEVEL);
    if (!ZSTD_isError(result))
        memcpy(data, frame, *size = result);
}

static Status record_write(Transaction *transaction, const Address *address, Pb__Record *record) {
    AUTO(free) uint8_t *packed = NULL;
    Position key = address_key(address);
    size_t size;

    record->stored_size = 0;
    TRY(message_pack(record, DIGEST_SIZE, &packed, &size));
    size -= DIGEST_SIZE;
    packed_compress(packed + DIGEST_SIZE, &size);
    record->stored_size = size;
    size += DIGEST_SIZE;
    TRY(record_digest(&key, (Slice){packed, size}, packed));
    return table_put(transaction, TABLE_ENTRIES, position_key(&key), (Slice){packed, size});
}

Status record_put(Transaction *transaction, const Address *address, Pb__Record *record) {
    TRY(record_delete(transaction, address));
    TRY(record_write(transaction, address, record));
    TRY(streams_keep(transaction, record->serial));

    UsageRow row = record_usage(record, transaction_page_size(transaction));
    TRY(usage_update_priority(transaction, &address->space, &row));
    return usage_change(transaction, address, NULL, &row);
}

Status record_drop_attachments(Transaction *transaction, const Address *address) {
    AUTO(message_free) Pb__Record *record = NULL;
    UsageRow old;

    Status status = record_get(transaction, address, &record);
    if (!record)
        return status == STATUS_DAMAGED || status == ONCECACHE_MISS
                   ? record_delete(transaction, address)
                   : status;
    status = usage_get(transaction, address, &old);
    if (status != ONCECACHE_OK)
        return status;

    UsageRow row = old;
    record->attachments_evicted = true;
    record->attached_bytes = row.attached_bytes = 0;
    TRY(record_write(transaction, address, record));
    row.base_bytes = record_usage(record, transaction_page_size(transaction)).base_bytes;
    TRY(stream_abandon(transaction, (StreamId){record->serial, STREAM_ATTACHED}));
    return usage_change(transaction, address, &old, &row);
}
