#include "daemon/store/format/streams.h"

#include <endian.h>
#include <string.h>

#include "daemon/runtime/allocate.h"

/* Big-endian, so that LMDB's byte order is the order of the numbers. */
typedef struct __attribute__((packed)) ChunkKey {
    uint64_t serial;
    uint8_t kind;
    uint32_t number;
} ChunkKey;

static ChunkKey chunk_key(StreamId id, uint64_t number) {
    return (ChunkKey){htobe64(id.serial), (uint8_t)id.kind, htobe32((uint32_t)number)};
}

Status streams_begin(Transaction *transaction, uint64_t *serial) {
    static const Slice key = {"serial", 6};

    TRY(table_get_numbers(transaction, TABLE_META, key, serial, 1));
    ++*serial;
    TRY(table_put_numbers(transaction, TABLE_META, key, serial, 1));
    return streams_abandon(transaction, *serial);
}

Status streams_keep(Transaction *transaction, uint64_t serial) {
    uint64_t key = htobe64(serial);
    return table_delete(transaction, TABLE_GARBAGE, SLICE_OF(key));
}

Status streams_abandon(Transaction *transaction, uint64_t serial) {
    uint64_t key = htobe64(serial);
    return table_put(transaction, TABLE_GARBAGE, SLICE_OF(key), (Slice){"", 0});
}

Status stream_abandon(Transaction *transaction, StreamId id) {
    ChunkKey key = chunk_key(id, 0);
    return table_put(transaction, TABLE_GARBAGE, (Slice){&key, offsetof(ChunkKey, number)},
                     (Slice){"", 0});
}

Status streams_are_garbage(Transaction *transaction, uint64_t serial) {
    uint64_t key = htobe64(serial);
    return table_get(transaction, TABLE_GARBAGE, SLICE_OF(key), &(Slice){0});
}

Status streams_next(Transaction *transaction, uint64_t *serial) {
    uint64_t next = htobe64(*serial + 1);
    Slice key = SLICE_OF(next);

    Status status = *serial == UINT64_MAX
                        ? ONCECACHE_MISS
                        : table_seek(transaction, TABLE_CHUNKS, &key, &(Slice){0});
    if (status == ONCECACHE_OK) {
        memmove(&next, key.data, MIN(key.size, sizeof next));
        *serial = MAX(be64toh(next), *serial + 1);
    }
    return status;
}

/*
 * A garbage key is a prefix of chunk keys. This deletes one such chunk, or the key if none is left.
 */
static Status garbage_delete_one(Transaction *transaction, uint64_t busy_serial) {
    uint64_t busy = htobe64(busy_serial);
    Position garbage = {0};
    Slice value;

    Status status = table_next(transaction, TABLE_GARBAGE, &garbage, &value);
    if (status == ONCECACHE_OK && garbage.size == sizeof busy &&
        !memcmp(garbage.bytes, &busy, sizeof busy))
        status = table_next(transaction, TABLE_GARBAGE, &garbage, &value);
    if (status != ONCECACHE_OK)
        return status;

    Slice chunk = position_key(&garbage);
    status = table_seek(transaction, TABLE_CHUNKS, &chunk, &value);
    TRY(status);
    if (status == ONCECACHE_OK && garbage.size >= sizeof busy && chunk.size >= garbage.size &&
        memcmp(chunk.data, garbage.bytes, garbage.size) == 0)
        return table_delete_found(transaction, TABLE_CHUNKS, chunk);
    return table_delete_found(transaction, TABLE_GARBAGE, position_key(&garbage));
}

Status streams_collect(Transaction *transaction, uint64_t busy_serial, size_t steps) {
    for (size_t step = 0; step < steps; step++) {
        Status status = garbage_delete_one(transaction, busy_serial);
        if (status != ONCECACHE_OK)
            return status == ONCECACHE_MISS && step > 0 ? ONCECACHE_OK : status;
    }
    return ONCECACHE_OK;
}

/* Writes the buffered chunk, which is the stream's last so far. */
static Status chunk_flush(StreamWriter *stream, size_t size) {
    size_t chunk_size = transaction_chunk_size(stream->transaction);
    ChunkKey key = chunk_key(stream->id, (stream->size - 1) / chunk_size);

    TRY(stream->reserve(stream, chunk_size));
    return table_put(stream->transaction, TABLE_CHUNKS, SLICE_OF(key),
                     (Slice){stream->chunk, size});
}

Status stream_write(StreamWriter *stream, const void *data, size_t size) {
    if (!stream->transaction) {
        stream->size += size;
        return ONCECACHE_OK;
    }
    size_t chunk_size = transaction_chunk_size(stream->transaction);
    if (!stream->chunk)
        stream->chunk = allocate(1, chunk_size);
    for (size_t done = 0; done < size;) {
        size_t used = stream->size % chunk_size, piece = MIN(size - done, chunk_size - used);
        memcpy(stream->chunk + used, (const uint8_t *)data + done, piece);
        done += piece;
        stream->size += piece;
        if (used + piece == chunk_size)
            TRY(chunk_flush(stream, chunk_size));
    }
    return ONCECACHE_OK;
}

Status stream_finish(StreamWriter *stream) {
    size_t rest =
        stream->transaction ? stream->size % transaction_chunk_size(stream->transaction) : 0;
    return rest > 0 ? chunk_flush(stream, rest) : ONCECACHE_OK;
}

Status stream_read(Database *database, StreamId id, uint64_t offset, void *buffer, size_t size) {
    AUTO(transaction_end) Transaction transaction = {0};

    TRY(transaction_read(&transaction, database));
    size_t chunk_size = transaction_chunk_size(&transaction);
    for (size_t done = 0; done < size;) {
        ChunkKey key = chunk_key(id, (offset + done) / chunk_size);
        size_t skipped = (offset + done) % chunk_size;
        size_t piece = MIN(size - done, chunk_size - skipped);
        Slice chunk;

        TRY(table_get(&transaction, TABLE_CHUNKS, SLICE_OF(key), &chunk));
        if (chunk.size < skipped + piece)
            return error_set(STATUS_DAMAGED, "a chunk is missing or cut short");
        memcpy((uint8_t *)buffer + done, (const uint8_t *)chunk.data + skipped, piece);
        done += piece;
    }
    return ONCECACHE_OK;
}
