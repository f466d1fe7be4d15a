#include "daemon/fleet/engines/s3/address.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

#define DEFAULT_REGION "us-east-1"

static const char *setting_or_variable(const char *setting, const char *first, const char *second) {
    const char *choices[] = {setting, getenv(first), getenv(second)};

    for (size_t i = 0; i < COUNT_OF(choices); i++)
        if (text_is_set(choices[i]))
            return choices[i];
    return NULL;
}

static Status region_choose(S3Address *address, const FleetSettings *settings) {
    const char *region = setting_or_variable(settings->region, "AWS_REGION", "AWS_DEFAULT_REGION");

    if (!region)
        region = DEFAULT_REGION;
    size_t length = strspn(region, ALPHANUMERICS "-_");
    if (region[length] || length >= sizeof address->region)
        return error_set(ONCECACHE_E_INVALID,
                         "fleet.region (or AWS_REGION) is not a name such as " DEFAULT_REGION);
    memcpy(address->region, region, length + 1);
    return ONCECACHE_OK;
}

static Status prefix_take(S3Address *address, const char *path) {
    size_t length = strlen(path);

    if (length >= PREFIX_SIZE || !text_is_clean(path))
        return error_set(ONCECACHE_E_INVALID, "the prefix in fleet.url is too long, or not text");
    /* Servers and proxies disagree on what such a path means. */
    for (const char *step = path; *step; step += *step == '/') {
        size_t step_length = strcspn(step, "/");
        if (step_length <= 2 && strspn(step, ".") == step_length)
            return error_set(ONCECACHE_E_INVALID, "the prefix in fleet.url has '//', '.' or '..'");
        step += step_length;
    }
    memcpy(address->prefix, path, length);
    address->prefix[length] = length > 0 ? '/' : '\0';
    return ONCECACHE_OK;
}

static Status endpoint_parse(S3Address *address, Url *url, const char *endpoint) {
    bool tls = url_has_scheme(endpoint, "https");

    if (!tls && !url_has_scheme(endpoint, "http"))
        return error_set(ONCECACHE_E_INVALID, "fleet.endpoint must start with https:// or http://");
    TRY(url_parse(url, endpoint, "fleet.endpoint", "fleet.credentials_file"));
    if (url->user[0] || url->path[0])
        return error_set(ONCECACHE_E_INVALID,
                         "fleet.endpoint is only a host and a port; the bucket goes in fleet.url");
    address->scheme = tls ? "https" : "http";
    if (url->port == (tls ? 443 : 80))
        url->port = 0;
    return ONCECACHE_OK;
}

static Status host_compose(S3Address *address, const Url *server, const char *bucket,
                           bool path_style) {
    char port[16] = "";

    if (!path_style &&
        (server->host[0] == '[' || !server->host[strspn(server->host, DECIMALS ".")]))
        return error_set(ONCECACHE_E_INVALID,
                         "fleet.path_style must be yes where fleet.endpoint is an IP address");
    if (server->port)
        snprintf(port, sizeof port, ":%u", server->port);
    if (path_style)
        snprintf(address->root, sizeof address->root, "/%s", bucket);
    snprintf(address->host, sizeof address->host, "%s%s%s%s", path_style ? "" : bucket,
             path_style ? "" : ".", server->host, port);
    return ONCECACHE_OK;
}

Status s3_address_parse(S3Address *address, const FleetSettings *settings) {
    const char *endpoint =
        setting_or_variable(settings->endpoint, "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL");
    Url bucket, server = {0};

    *address = (S3Address){.scheme = "https"};
    TRY(url_parse(&bucket, settings->url, "fleet.url", "fleet.credentials_file"));
    if (bucket.user[0] || bucket.port || !strchr(ALPHANUMERICS, bucket.host[0]))
        return error_set(ONCECACHE_E_INVALID,
                         "fleet.url is s3://BUCKET/PREFIX; the server goes in fleet.endpoint");
    TRY(prefix_take(address, bucket.path));
    TRY(region_choose(address, settings));
    if (endpoint)
        TRY(endpoint_parse(address, &server, endpoint));
    else
        snprintf(server.host, sizeof server.host, "s3.%s.amazonaws.com%s", address->region,
                 strncmp(address->region, "cn-", 3) == 0 ? ".cn" : "");

    /* AWS's certificates do not cover a bucket with a dot in its name. */
    bool path_style = settings->path_style == PATH_STYLE_AUTO
                          ? endpoint || strchr(bucket.host, '.')
                          : settings->path_style == PATH_STYLE_YES;
    return host_compose(address, &server, bucket.host, path_style);
}
