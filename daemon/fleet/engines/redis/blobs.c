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

static Status on_remove(RedisLink *link, void *context) {
    const Blob *blob = context;

    for (ChunkNumber chunk = 0; chunk < chunk_count(blob) || link->owed > 0;) {
        while (chunk < chunk_count(blob) && link->owed < REMOVALS_IN_FLIGHT)
            TRY(redis_link_queue(link, "DEL " CHUNK_KEY, blob->name, chunk++));
        while (link->owed > 0)
            TRY(redis_link_expect(link, "DEL", REDIS_REPLY_INTEGER));
    }
    return ONCECACHE_OK;
}

static Status chunks_send(RedisLink *link, const Blob *blob, uint64_t *sent) {
    AUTO(free) char *buffer = malloc(chunk_size(blob, 0));

    if (!buffer)
        return error_no_memory();
    for (ChunkNumber chunk = 0; chunk < chunk_count(blob); chunk++) {
        size_t size = chunk_size(blob, chunk);

        TRY(blob->source(blob->context, *sent, buffer, size));
        TRY(redis_link_queue(link, "SET " CHUNK_KEY " %b PX %llu", blob->name, chunk, buffer, size,
                             redis_link_lifetime_ms(link)));
        *sent += size;
        TRY(redis_link_flush(link));
        if (link->owed == CHUNKS_IN_FLIGHT)
            TRY(redis_link_expect(link, "SET", REDIS_REPLY_STATUS));
    }
    while (link->owed > 0)
        TRY(redis_link_expect(link, "SET", REDIS_REPLY_STATUS));
    return ONCECACHE_OK;
}

static Status on_put(RedisLink *link, void *context) {
    const Blob *blob = context;
    Blob sent = {.name = blob->name};
    Failure failure;

    /* A lost connection is not made again for this: it would cost a second timeout. */
    if (failure_keep(&failure, chunks_send(link, blob, &sent.size)) < 0 && redis_link_settle(link))
        on_remove(link, &sent);
    return failure_raise(&failure);
}

static Status on_get(RedisLink *link, void *context) {
    const Blob *blob = context;

    for (ChunkNumber chunk = 0, asked = 0; chunk < chunk_count(blob); chunk++) {
        AUTO(reply_free) Reply *reply = NULL;

        /* One byte more than there should be: that shows a longer value, and bounds it. */
        for (; asked < chunk_count(blob) && link->owed < CHUNKS_IN_FLIGHT; asked++)
            TRY(redis_link_queue(link, "GETRANGE " CHUNK_KEY " 0 %u", blob->name, asked,
                                 (unsigned)chunk_size(blob, asked)));
        TRY(redis_link_receive(link, &reply));
        if (reply_is_wrong_type(reply))
            return ONCECACHE_MISS;
        if (reply->type != REDIS_REPLY_STRING)
            return redis_refusal(link->address->server, "GETRANGE", reply);
        if (reply->len != chunk_size(blob, chunk))
            return ONCECACHE_MISS;
        TRY(blob->sink(blob->context, reply->str, reply->len));
    }
    return ONCECACHE_OK;
}

Status redis_blob_put(Engine *engine, const char *name, uint64_t size, BlobSource *source,
                      void *context) {
    TRY(name_check(name));
    return redis_link_run(engine, on_put, &(Blob){name, size, source, .context = context});
}

Status redis_blob_get(Engine *engine, const char *name, uint64_t size, BlobSink *sink,
                      void *context) {
    TRY(name_check(name));
    return redis_link_run(engine, on_get, &(Blob){name, size, .sink = sink, .context = context});
}

Status redis_blob_remove(Engine *engine, const char *name, uint64_t size) {
    TRY(name_check(name));
    return redis_link_run(engine, on_remove, &(Blob){name, size});
}
