#include "daemon/fleet/engines/redis/address.h"

#include <stdio.h>
#include <string.h>

#define DEFAULT_PORT 6379

Status redis_address_parse(RedisAddress *address, const FleetSettings *settings) {
    const Url *url = &address->url;
    uint64_t database = 0;

    TRY(url_parse(&address->url, settings->url, "fleet.url", "fleet.password_file"));
    if (url->path[0] &&
        (!decimal_parse(url->path, strlen(url->path), &database) || database > INT_MAX))
        return error_set(ONCECACHE_E_INVALID,
                         "after the host in fleet.url comes only a database's number, such as /0");
    /* Other clients read a lone word there as the password. */
    if (url->user[0] && !settings->password_file[0])
        return error_set(ONCECACHE_E_INVALID,
                         "what stands before '@' in fleet.url is a user's name, never a password; "
                         "name a file with the password in fleet.password_file");

    address->tls =
        url_has_scheme(settings->url, "rediss") || url_has_scheme(settings->url, "valkeys");
    if (settings->ca_file[0] && !address->tls)
        return error_set(ONCECACHE_E_INVALID,
                         "fleet.ca_file is set, but fleet.url does not use TLS; start it with "
                         "rediss://");
    address->database = (unsigned)database;
    snprintf(address->server, sizeof address->server, "%s:%u", url->host,
             url->port ? url->port : DEFAULT_PORT);
    return ONCECACHE_OK;
}
