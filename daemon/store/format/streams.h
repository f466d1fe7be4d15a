/*
 * Byte streams of any length, cut into records of one page. Under churn, larger values fragment
 * LMDB's free list until writes fail in a half-empty store; single pages always fit.
 *
 * An entry's streams share a serial. A serial is listed as garbage whenever no record owns it,
 * from before its first chunk is written, so that a crash at any point leaks nothing.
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

/* Gives a new serial, listed as garbage. */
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
    Transaction *transaction; /* NULL only counts the bytes */
    StreamId id;
    /* Before each chunk. It may commit the transaction and begin another in its place. */
    Status (*reserve)(StreamWriter *stream, size_t size);
    uint64_t size;
    uint8_t *chunk; /* the part of the last chunk that has come */
};

Status stream_write(StreamWriter *stream, const void *data, size_t size);
Status stream_finish(StreamWriter *stream);

static inline void stream_writer_clear_cleanup(StreamWriter *stream) {
    free(stream->chunk);
}

/* Reads in a transaction of its own. DAMAGED if the bytes are not there, or no longer. */
Status stream_read(Database *database, StreamId id, uint64_t offset, void *buffer, size_t size);
