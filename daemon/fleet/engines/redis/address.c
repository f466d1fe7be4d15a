/*
 * Parses fleet.url, and checks the addresses that servers give. Both end up in URLs for libcurl, so
 * neither may hold anything but a host and a port.
 */
#include "daemon/fleet/engines/redis/address.h"

#include <stdio.h>
#include <string.h>

#define DEFAULT_PORT 6379
#define DEFAULT_SENTINEL_PORT 26379

/* Takes the primary's name from the start of `*path`. */
static Status primary_name_parse(RedisAddress *address, const char **path) {
    size_t length = strcspn(*path, "/");

    if (length == 0 || length >= sizeof address->primary_name)
        return error_set(ONCECACHE_E_INVALID,
                         "fleet.url must end with the name that the Sentinels monitor, as in "
                         "redis+sentinel://a,b,c/mymaster");
    memcpy(address->primary_name, *path, length);
    *path += length + ((*path)[length] == '/');
    return ONCECACHE_OK;
}

static Status settings_check(const RedisAddress *address, const FleetSettings *settings) {
    /* Other clients read a single word before '@' as the password, so this may be one. */
    if (address->url.user[0] && !settings->password_file[0])
        return error_set(ONCECACHE_E_INVALID,
                         "fleet.url may have a user name before '@', but no password; put the "
                         "password in a file, and name that file in fleet.password_file");
    if ((settings->ca_file[0] || settings->cert_file[0]) && !address->tls)
        return error_set(
            ONCECACHE_E_INVALID,
            "fleet.%s is set, but fleet.url does not use TLS; start it with rediss%s://",
            settings->ca_file[0] ? "ca_file" : "cert_file",
            redis_address_has_sentinels(address) ? "+sentinel" : "");
    if (settings->sentinel_password_file[0] && !redis_address_has_sentinels(address))
        return error_set(ONCECACHE_E_INVALID,
                         "fleet.sentinel_password_file is set, but fleet.url names no Sentinels; "
                         "start it with redis+sentinel://");
    return ONCECACHE_OK;
}

Status redis_address_parse(RedisAddress *address, const FleetSettings *settings) {
    const char *text = settings->url, *path = address->url.path;
    size_t product = strcspn(text, "+:");
    bool sentinel = text[product] == '+';
    uint64_t database = 0;
    UrlServers servers;

    *address = (RedisAddress){.tls = strncasecmp(text, "rediss", strlen("rediss")) == 0 ||
                                     strncasecmp(text, "valkeys", strlen("valkeys")) == 0};
    TRY(url_parse_servers(&address->url, &servers, text, "fleet.url", "fleet.password_file"));
    if (sentinel)
        TRY(primary_name_parse(address, &path));
    if (path[0] && (!decimal_parse(path, strlen(path), &database) || database > INT_MAX))
        return error_set(ONCECACHE_E_INVALID,
                         "only a database number, such as /0, may follow the %s in fleet.url",
                         sentinel ? "primary's name" : "host");
    address->database = (unsigned)database;
    address->seed_count = servers.count;
    for (size_t i = 0; i < servers.count; i++) {
        unsigned usual = sentinel ? DEFAULT_SENTINEL_PORT : DEFAULT_PORT;
        snprintf(address->seeds[i].text, sizeof address->seeds[i].text, "%s:%hu",
                 servers.all[i].host,
                 (uint16_t)(servers.all[i].port ? servers.all[i].port : usual));
    }
    return settings_check(address, settings);
}

bool endpoint_equal(const Endpoint *a, const Endpoint *b) {
    return strcmp(a->text, b->text) == 0;
}

bool endpoint_is_numeric(const Endpoint *endpoint) {
    return endpoint->text[0] == '[' || !endpoint->text[strspn(endpoint->text, DECIMALS ".:")];
}

bool endpoint_from_server(Endpoint *endpoint, const char *host, size_t length, uint64_t port,
                          const Endpoint *sender) {
    bool is_ipv6 = length > 0 && memchr(host, ':', length);
    char name[HOST_SIZE];

    if (length == 0) {
        host = sender->text;
        length = url_host_length(host);
    }
    if (port == 0 || port > UINT16_MAX || length + 2 >= sizeof name || memchr(host, 0, length))
        return false;
    snprintf(name, sizeof name, is_ipv6 ? "[%.*s]" : "%.*s", (int)length, host);
    if (name[url_host_length(name)])
        return false;
    snprintf(endpoint->text, sizeof endpoint->text, "%s:%hu", name, (uint16_t)port);
    return true;
}
