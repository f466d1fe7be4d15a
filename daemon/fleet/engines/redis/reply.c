#include "daemon/fleet/engines/redis/reply.h"

#include <string.h>

#include "daemon/fleet/engines/common/url.h"

/* Above the largest replies that we ask for: a cell, and the ranges of a much resharded cluster. */
#define REPLY_SIZE_MAX (CELL_SIZE_MAX + MIB)
#define REPLY_ELEMENTS_MAX (512 * KIB)
/* CLUSTER SLOTS has ranges, their nodes and the nodes' metadata. HELLO's modules are as deep. */
#define REPLY_DEPTH_MAX 4

#if HIREDIS_MAJOR >= 1
typedef size_t ElementCount;
#else
typedef int ElementCount;
#endif

/* Wraps hiredis's constructor of arrays. Returning NULL makes the parser fail. */
static void *on_array(const redisReadTask *task, ElementCount count) {
    RedisReader *reader = task->privdata;
    unsigned depth = 0;

    for (const redisReadTask *level = task; level; level = level->parent)
        depth++;
    if (depth > REPLY_DEPTH_MAX || (size_t)count > REPLY_ELEMENTS_MAX - reader->elements)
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

bool reply_is_error(const Reply *reply, const char *start) {
    return reply->type == REDIS_REPLY_ERROR && strncmp(reply->str, start, strlen(start)) == 0;
}

bool reply_is_transient(const Reply *reply) {
    static const char *const starts[] = {"READONLY", "MASTERDOWN", "LOADING", "CLUSTERDOWN",
                                         "TRYAGAIN"};

    for (size_t i = 0; i < COUNT_OF(starts); i++)
        if (reply_is_error(reply, starts[i]))
            return true;
    return false;
}

bool reply_has_field(const Reply *reply, const char *name, const char *text) {
    for (size_t i = 0; reply->type == REDIS_REPLY_ARRAY && i + 1 < reply->elements; i += 2)
        if (reply_is_text(reply->element[i], name))
            return reply_is_text(reply->element[i + 1], text);
    return false;
}

bool reply_to_number(const Reply *reply, uint64_t *number) {
    return reply->type == REDIS_REPLY_STRING && decimal_parse(reply->str, reply->len, number);
}

/* ---- Errors ---- */

#define REDIRECTS "redirects to no node that has the key; check with redis-cli --cluster check"
#define WRONG_PASSWORD "refuses the password; check fleet.password_file, and the user in fleet.url"
#define NO_PASSWORD "has no password; unset fleet.password_file, or give the server one"
#define NO_RIGHT "denies this user a command, key or channel; see the ACL in docs/fleet-redis.md"

/* Matched against the start of the error. */
static const struct {
    const char *start;
    Status status;
    const char *advice;
} known_errors[] = {
    {"NOAUTH", ONCECACHE_E_DENIED, "wants a password; name a file with it in fleet.password_file"},
    {"WRONGPASS", ONCECACHE_E_DENIED, WRONG_PASSWORD},
    {"ERR invalid password", ONCECACHE_E_DENIED, WRONG_PASSWORD},
    {"ERR AUTH", ONCECACHE_E_DENIED, NO_PASSWORD},
    {"ERR Client sent AUTH", ONCECACHE_E_DENIED, NO_PASSWORD},
    {"NOPERM", ONCECACHE_E_DENIED, NO_RIGHT},
    {"ERR ACL failure", ONCECACHE_E_DENIED, NO_RIGHT},
    {"ERR The user executing the script", ONCECACHE_E_DENIED, NO_RIGHT},
    {"DENIED", ONCECACHE_E_DENIED,
     "is in protected mode; give it a password, and name a file with that in fleet.password_file"},
    {"READONLY", ONCECACHE_E_DENIED, IS_REPLICA},
    {"OOM", ONCECACHE_E_LIMIT,
     "is full; raise its maxmemory, or set its maxmemory-policy to volatile-lru"},
    {"MISCONF", ONCECACHE_E_LIMIT, "cannot save to its disk; make room, or turn saving off"},
    {"LOADING", ONCECACHE_E_UNAVAILABLE, "is still loading its data; it will be tried again"},
    {"BUSY", ONCECACHE_E_UNAVAILABLE, "is busy with someone's script; it will be tried again"},
    {"MASTERDOWN", ONCECACHE_E_UNAVAILABLE, "is a replica that has lost its primary"},
    {"NOREPLICAS", ONCECACHE_E_UNAVAILABLE, "has too few replicas to take writes"},
    {"ERR max number of clients", ONCECACHE_E_UNAVAILABLE,
     "has too many connections; raise its maxclients"},
    {"ERR DB index", ONCECACHE_E_INVALID, "has no database of the number in fleet.url"},
    {"ERR SELECT is not allowed", ONCECACHE_E_INVALID,
     "is part of a cluster, which has only database 0; take the number out of fleet.url"},
    {"MOVED", ONCECACHE_E_UNAVAILABLE, REDIRECTS},
    {"ASK", ONCECACHE_E_UNAVAILABLE, REDIRECTS},
    {"TRYAGAIN", ONCECACHE_E_UNAVAILABLE, "is moving the key to another shard"},
    {"CLUSTERDOWN", ONCECACHE_E_UNAVAILABLE,
     "is part of a cluster that is down; check it with redis-cli --cluster check"},
};

Status redis_reply_error(const char *server, const char *command, const Reply *reply) {
    if (reply->type != REDIS_REPLY_ERROR)
        return error_set(
            ONCECACHE_E_PROTOCOL,
            "%s sent an invalid reply to %s; check that fleet.url names a Redis server", server,
            command);
    for (size_t i = 0; i < COUNT_OF(known_errors); i++)
        if (reply_is_error(reply, known_errors[i].start))
            return error_set(known_errors[i].status, "%s %s (%s, on %s)", server,
                             known_errors[i].advice, known_errors[i].start, command);
    /*
     * Do not quote the reply: for an unknown command it repeats the arguments, here the password.
     */
    if (strcmp(command, "AUTH") == 0)
        return error_set(ONCECACHE_E_DENIED, "%s " WRONG_PASSWORD, server);
    return error_set(ONCECACHE_E_PROTOCOL, "%s refuses %s: %.200s", server, command, reply->str);
}
