/*
 * A blob is a row of strings, NAME:0, NAME:1 and so on. The server has one thread, and small chunks
 * let it serve leases in between. Several are on their way at once, so that the network stays busy
 * while the source or the sink works.
 */
#include "daemon/fleet/engines/redis/blobs.h"

#include "daemon/fleet/engines/common/name_check.h"
#include "daemon/fleet/engines/redis/errors.h"

#define CHUNK_KEY KEY_PREFIX BLOB_FOLDER "%s:%llu"

/* With the server's own header it fits 512 KiB. Its allocator's next size is a quarter larger. */
#define CHUNK_SIZE (512 * KIB - 64)
/* Also what one reader can make the server buffer. */
#define CHUNKS_IN_FLIGHT 8
#define REMOVALS_IN_FLIGHT 256

typedef struct Blob {
    const char *name;
    uint64_t size;
    BlobSource *source;
    BlobSink *sink;
    void *context;
} Blob;

/* As hiredis's format wants it. */
typedef unsigned long long ChunkNumber;

static ChunkNumber chunk_count(const Blob *blob) {
    return blob->size / CHUNK_SIZE + (blob->size % CHUNK_SIZE > 0);
}

static size_t chunk_size(const Blob *blob, ChunkNumber chunk) {
    return MIN(blob->size - chunk * CHUNK_SIZE, CHUNK_SIZE);
}

static Status exchange_remove(RedisConn *redis, void *context) {
    const Blob *blob = context;

    for (ChunkNumber chunk = 0; chunk < chunk_count(blob) || redis->pending_replies > 0;) {
        while (chunk < chunk_count(blob) && redis->pending_replies < REMOVALS_IN_FLIGHT)
            TRY(redis_conn_queue(redis, "DEL " CHUNK_KEY, blob->name, chunk++));
        while (redis->pending_replies > 0)
            TRY(redis_conn_expect(redis, "DEL", REDIS_REPLY_INTEGER));
    }
    return ONCECACHE_OK;
}

static Status chunks_send(RedisConn *redis, const Blob *blob, uint64_t *sent) {
    AUTO(free) char *buffer = malloc(chunk_size(blob, 0));

    if (!buffer)
        return error_no_memory();
    for (ChunkNumber chunk = 0; chunk < chunk_count(blob); chunk++) {
        size_t size = chunk_size(blob, chunk);

        TRY(blob->source(blob->context, *sent, buffer, size));
        TRY(redis_conn_queue(redis, "SET " CHUNK_KEY " %b PX %llu", blob->name, chunk, buffer, size,
                             redis_conn_lifetime_ms(redis)));
        *sent += size;
        TRY(redis_conn_flush(redis));
        if (redis->pending_replies == CHUNKS_IN_FLIGHT)
            TRY(redis_conn_expect(redis, "SET", REDIS_REPLY_STATUS));
    }
    while (redis->pending_replies > 0)
        TRY(redis_conn_expect(redis, "SET", REDIS_REPLY_STATUS));
    return ONCECACHE_OK;
}

static Status exchange_put(RedisConn *redis, void *context) {
    const Blob *blob = context;
    Blob sent = {.name = blob->name};
    Failure failure;

    /* A lost connection is not made again for this: it would cost a second timeout. */
    if (failure_keep(&failure, chunks_send(redis, blob, &sent.size)) < 0 && redis_conn_drain(redis))
        exchange_remove(redis, &sent);
    return failure_raise(&failure);
}

static Status exchange_get(RedisConn *redis, void *context) {
    const Blob *blob = context;

    for (ChunkNumber chunk = 0, asked = 0; chunk < chunk_count(blob); chunk++) {
        AUTO(reply_free) Reply *reply = NULL;

        /* One byte more than there should be: that shows a longer value, and bounds it. */
        for (; asked < chunk_count(blob) && redis->pending_replies < CHUNKS_IN_FLIGHT; asked++)
            TRY(redis_conn_queue(redis, "GETRANGE " CHUNK_KEY " 0 %u", blob->name, asked,
                                 (unsigned)chunk_size(blob, asked)));
        TRY(redis_conn_receive(redis, &reply));
        if (reply_is_wrong_type(reply))
            return ONCECACHE_MISS;
        if (reply->type != REDIS_REPLY_STRING)
            return redis_reply_error(redis->address->server, "GETRANGE", reply);
        if (reply->len != chunk_size(blob, chunk))
            return ONCECACHE_MISS;
        TRY(blob->sink(blob->context, reply->str, reply->len));
    }
    return ONCECACHE_OK;
}

Status redis_blob_put(Engine *engine, const char *name, uint64_t size, BlobSource *source,
                      void *context) {
    TRY(name_check(name));
    return redis_conn_run(engine, exchange_put, &(Blob){name, size, source, .context = context});
}

Status redis_blob_get(Engine *engine, const char *name, uint64_t size, BlobSink *sink,
                      void *context) {
    TRY(name_check(name));
    return redis_conn_run(engine, exchange_get,
                          &(Blob){name, size, .sink = sink, .context = context});
}

Status redis_blob_remove(Engine *engine, const char *name, uint64_t size) {
    TRY(name_check(name));
    return redis_conn_run(engine, exchange_remove, &(Blob){name, size});
}
