/*
 * Byte streams of any length, stored as chunks of one LMDB page each. Larger values need runs of
 * free pages, and after many deletions LMDB can fail to find one in a half-empty store.
 *
 * An entry's streams share a serial. A serial is listed as garbage whenever no record owns it,
 * starting before its first chunk is written, so a crash at any point leaks nothing.
 */
#pragma once

#include "daemon/store/lmdb/database.h"

typedef enum StreamKind {
    STREAM_REQUIRED,
    STREAM_ATTACHED,
    STREAM_INDEX,
} StreamKind;

typedef struct StreamId {
    uint64_t serial;
    StreamKind kind;
} StreamId;

/*
 * Gives a new serial, listed as garbage. _keep() takes it off that list, _abandon() puts it back.
 */
Status streams_begin(Transaction *transaction, uint64_t *serial);
Status streams_keep(Transaction *transaction, uint64_t serial);
Status streams_abandon(Transaction *transaction, uint64_t serial);

/* Lists one stream as garbage, and leaves the serial's others. */
Status stream_abandon(Transaction *transaction, StreamId id);

/* Deletes up to `steps` chunks of garbage, sparing the serial that is being written. OK or MISS. */
Status streams_collect(Transaction *transaction, uint64_t busy_serial, size_t steps);

/* Moves `*serial` to the next one that has chunks. OK or MISS. */
Status streams_next(Transaction *transaction, uint64_t *serial);
/* OK or MISS. */
Status streams_are_garbage(Transaction *transaction, uint64_t serial);

typedef struct StreamWriter StreamWriter;

struct StreamWriter {
    Transaction *transaction; /* if NULL, the bytes are only counted */
    StreamId id;
    /* Called before each chunk is written. It may commit the transaction and begin a new one. */
    Status (*reserve)(StreamWriter *stream, size_t size);
    uint64_t size;
    uint8_t *chunk; /* buffers the last chunk until it is full */
};

Status stream_write(StreamWriter *stream, const void *data, size_t size);
Status stream_finish(StreamWriter *stream);

static inline void stream_writer_clear_cleanup(StreamWriter *stream) {
    free(stream->chunk);
}

/* Reads in a transaction of its own. DAMAGED if the bytes are not there, or no longer. */
Status stream_read(Database *database, StreamId id, uint64_t offset, void *buffer, size_t size);
