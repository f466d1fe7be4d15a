/*
 * One connection to a Redis server: commands are queued, and their replies taken in order. A
 * failure of the connection closes it, and the next call makes a new one.
 */
#pragma once

#include "daemon/fleet/engines/common/network.h"
#include "daemon/fleet/engines/redis/address.h"
#include "daemon/fleet/engines/redis/reader.h"

#define KEY_PREFIX "oncecache:"

typedef struct RedisLink {
    Engine engine;
    const RedisAddress *address;

    CURLM *owner; /* of the connection */
    CURL *handle; /* NULL while it is closed */
    int fd;
    RedisReader reader;
    char *queued;
    size_t queued_size;
    size_t owed; /* replies */

    bool unproven; /* it was idle, and nothing has come since */
    bool stale;    /* it turned out that the server had closed it by then */
    char complaint[CURL_ERROR_SIZE];
    char received[256 * KIB];
} RedisLink;

typedef Status Conversation(RedisLink *link, void *context);

/*
 * Connects if need be, and leaves no reply owed. The conversation starts over if an idle connection
 * is found closed, which is before it has had any reply.
 */
Status redis_link_run(Engine *engine, Conversation *conversation, void *context);
void redis_link_close(RedisLink *link);

/* The format is hiredis's: each word is an argument, and %b takes a pointer and a size_t. */
Status redis_link_queue(RedisLink *link, const char *format, ...);
Status redis_link_flush(RedisLink *link);

/* Flushes first. An error reply is a reply. */
Status redis_link_receive(RedisLink *link, Reply **reply);
/* Takes a reply, and fails unless it is of that REDIS_REPLY_ type. */
Status redis_link_expect(RedisLink *link, const char *command, int type);
/* For a subscriber. PENDING if nothing comes within a slice. */
Status redis_link_overhear(RedisLink *link, Reply **reply);

/* Drops the replies that are owed. Returns whether the link is open, and keeps error_message(). */
bool redis_link_settle(RedisLink *link);

/* fleet.max_age, as far as the server can add it to its clock. */
static inline unsigned long long redis_link_lifetime_ms(const RedisLink *link) {
    return MIN(link->engine.site->settings->max_age_ms, UINT64_C(1) << 50);
}
