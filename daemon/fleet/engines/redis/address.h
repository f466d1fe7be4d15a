/* Where a Redis server is: redis://[user@]host[:port][/database], or rediss:// for TLS. */
#pragma once

#include "daemon/fleet/engines/common/url.h"

typedef struct RedisAddress {
    Url url;
    bool tls;
    unsigned database;
    char server[HOST_SIZE + 16]; /* host:port */
} RedisAddress;

Status redis_address_parse(RedisAddress *address, const FleetSettings *settings);
