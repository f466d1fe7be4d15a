#include "daemon/fleet/engines/redis/reader.h"

#include <string.h>

#include "daemon/fleet/engines/common/url.h"

/* Above the largest that we ask for: a cell, and one round of SCAN. */
#define REPLY_SIZE_MAX (CELL_SIZE_MAX + MIB)
#define REPLY_ELEMENTS_MAX 16384

#if HIREDIS_MAJOR >= 1
typedef size_t ElementCount;
#else
typedef int ElementCount;
#endif

static void *on_array(const redisReadTask *task, ElementCount count) {
    RedisReader *reader = task->privdata;
    bool too_deep = task->parent && task->parent->parent;

    if (too_deep || (size_t)count > REPLY_ELEMENTS_MAX - reader->elements)
        return NULL;
    reader->elements += (size_t)count;
    return reader->plain->createArray(task, count);
}

Status redis_reader_open(RedisReader *reader) {
    *reader = (RedisReader){.parser = redisReaderCreate()};
    if (!reader->parser)
        return error_no_memory();
    reader->plain = reader->parser->fn;
    reader->bounded = *reader->plain;
    reader->bounded.createArray = on_array;
    reader->parser->fn = &reader->bounded;
    reader->parser->privdata = reader;
    /* So that it keeps its buffer from one chunk to the next. */
    reader->parser->maxbuf = 2 * MIB;
    return ONCECACHE_OK;
}

void redis_reader_close(RedisReader *reader) {
    if (reader->parser)
        redisReaderFree(take(reader->parser));
}

Status redis_reader_feed(RedisReader *reader, const void *data, size_t size) {
    reader->size += size;
    if (reader->size > REPLY_SIZE_MAX)
        return error_set(ONCECACHE_E_PROTOCOL, "its reply is too long");
    return redisReaderFeed(reader->parser, data, size) == REDIS_OK ? ONCECACHE_OK
                                                                   : error_no_memory();
}

Status redis_reader_next(RedisReader *reader, Reply **reply) {
    void *parsed = NULL;

    if (redisReaderGetReply(reader->parser, &parsed) != REDIS_OK)
        return error_set(ONCECACHE_E_PROTOCOL, "%s",
                         reader->parser->err == REDIS_ERR_OOM ? "its reply has too many parts"
                                                              : reader->parser->errstr);
    if (!parsed)
        return ONCECACHE_PENDING;
    reader->size = reader->parser->len - reader->parser->pos;
    reader->elements = 0;
    *reply = parsed;
    return ONCECACHE_OK;
}

bool reply_is_text(const Reply *reply, const char *text) {
    return (reply->type == REDIS_REPLY_STRING || reply->type == REDIS_REPLY_STATUS) &&
           strcmp(reply->str, text) == 0;
}

bool reply_is_array(const Reply *reply, size_t count) {
    return reply->type == REDIS_REPLY_ARRAY && reply->elements == count;
}

bool reply_is_wrong_type(const Reply *reply) {
    return reply->type == REDIS_REPLY_ERROR && strncmp(reply->str, "WRONGTYPE", 9) == 0;
}

bool reply_to_number(const Reply *reply, uint64_t *number) {
    return reply->type == REDIS_REPLY_STRING && decimal_parse(reply->str, reply->len, number);
}
