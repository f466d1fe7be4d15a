#pragma once


#include "daemon/fleet/engines/common/network.h"
#include "daemon/fleet/engines/common/url.h"
#include "daemon/fleet/engines/redis/reply.h"

typedef struct RedisAddress {
    Url url;
    bool tls;
    unsigned database;
    char server[HOST_SIZE + 16]; /* host:port */
} RedisAddress;

Status redis_address_parse(RedisAddress *address, const FleetSettings *settings);

#define KEY_PREFIX "oncecache:"

typedef struct RedisConn {
    Engine engine;
    const RedisAddress *address;

    CURLM *multi; /* of the connection */
    CURL *handle; /* NULL while it is closed */
    int fd;
    RedisReader reader;
    char *queued;
    size_t queued_size;
    size_t pending_replies; /* replies */

    bool reused; /* it was idle, and nothing has come since */
    bool stale;  /* it turned out that the server had closed it by then */
    char errbuf[CURL_ERROR_SIZE];
    char received[256 * KIB];
} RedisConn;

typedef Status RedisExchange(RedisConn *redis, void *context);

/*
 * Connects if need be, and leaves no reply owed. The conversation starts over if an idle connection
 * is found closed, which is before it has had any reply.
 */
Status redis_conn_run(Engine *engine, RedisExchange *exchange, void *context);
void redis_conn_close(RedisConn *redis);

/* The format is hiredis's: each word is an argument, and %b takes a pointer and a size_t. */
Status redis_conn_queue(RedisConn *redis, const char *format, ...);
Status redis_conn_flush(RedisConn *redis);

/* Flushes first. An error reply is a reply. */
Status redis_conn_receive(RedisConn *redis, Reply **reply);
/* Takes a reply, and fails unless it is of that REDIS_REPLY_ type. */
Status redis_conn_expect(RedisConn *redis, const char *command, int type);
/* For a subscriber. PENDING if nothing comes within a slice. */
Status redis_conn_poll_message(RedisConn *redis, Reply **reply);

/* Drops the replies that are owed. Returns whether the link is open, and keeps error_message(). */
bool redis_conn_drain(RedisConn *redis);

/* fleet.max_age, as far as the server can add it to its clock. */
static inline unsigned long long redis_conn_lifetime_ms(const RedisConn *redis) {
    return MIN(redis->engine.site->settings->max_age_ms, UINT64_C(1) << 50);
}
