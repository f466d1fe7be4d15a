/*
 * One connection to a Redis server. Commands are queued, and their replies are received in order. A
 * network failure closes the connection, and the next call opens a new one.
 */
#pragma once

#include "daemon/fleet/engines/common/network.h"
#include "daemon/fleet/engines/common/url.h"
#include "daemon/fleet/engines/redis/reply.h"

/* From redis://[user@]host[:port][/database], or rediss:// for TLS. */
typedef struct RedisAddress {
    Url url;
    bool tls;
    unsigned database;
    char server[HOST_SIZE + 16]; /* host:port */
} RedisAddress;

Status redis_address_parse(RedisAddress *address, const FleetSettings *settings);

#define KEY_PREFIX "oncecache:"

typedef struct RedisConn {
    EngineConn conn;
    const RedisAddress *address;

    CURLM *multi; /* owns the socket */
    CURL *handle; /* NULL while it is closed */
    int fd;
    RedisReader reader;
    char *queued;
    size_t queued_size;
    size_t pending_replies;

    bool reused; /* it was idle before this exchange, and has received nothing since */
    bool stale;  /* it failed while `reused`, so the exchange may run again */
    char errbuf[CURL_ERROR_SIZE];
    char received[256 * KIB];
} RedisConn;

/* Sends commands, and receives their replies. */
typedef Status RedisExchange(RedisConn *redis, void *context);

/*
 * Connects if need be, runs the exchange, and drains the replies that it left. If an idle
 * connection turns out to have been closed, the exchange runs again on a new one. That happens only
 * before it has received any reply.
 */
Status redis_conn_run(EngineConn *conn, RedisExchange *exchange, void *context);
void redis_conn_close(RedisConn *redis);

/* The format is hiredis's: each word is an argument, and %b takes a pointer and a size_t. */
Status redis_conn_queue(RedisConn *redis, const char *format, ...);
Status redis_conn_flush(RedisConn *redis);

/* Flushes, and waits for the next reply. An error reply is returned like any other. */
Status redis_conn_receive(RedisConn *redis, Reply **reply);
/* Takes a reply, and fails unless it is of that REDIS_REPLY_ type. */
Status redis_conn_expect(RedisConn *redis, const char *command, int type);
/*
 * For a subscribed connection. PENDING if no message has come; it then waits up to WAIT_SLICE_MS.
 */
Status redis_conn_poll_message(RedisConn *redis, Reply **reply);

/* Discards the pending replies, and keeps error_message(). Returns whether it is still open. */
bool redis_conn_drain(RedisConn *redis);

/* fleet.max_age, capped so that the server can add it to its clock without overflow. */
static inline unsigned long long redis_conn_lifetime_ms(const RedisConn *redis) {
    return MIN(redis->conn.engine->settings->max_age_ms, UINT64_C(1) << 50);
}
