#include "daemon/fleet/engines/registry.h"

#include <curl/curl.h>
#include <string.h>

#include "daemon/fleet/engines/common/url.h"
#include "daemon/fleet/engines/redis/redis.h"
#include "daemon/fleet/engines/s3/s3.h"

static const struct {
    const char *scheme;
    const EngineKind *kind;
} kinds[] = {
    {"redis", &redis_kind},   {"rediss", &redis_kind}, {"valkey", &redis_kind},
    {"valkeys", &redis_kind}, {"s3", &s3_kind},
};

static const EngineKind *kind_of(const char *url) {
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (url_has_scheme(url, kinds[i].scheme))
            return kinds[i].kind;
    return NULL;
}

Status engine_site_open(EngineSite *site, const FleetSettings *settings) {
    const EngineKind *kind = kind_of(settings->url);

    *site = (EngineSite){.settings = settings};
    if (!kind)
        return error_set(ONCECACHE_E_INVALID,
                         "fleet.url must start with redis://, rediss://, valkey:// or s3://");
    if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
        return error_set(ONCECACHE_E_SYSTEM, "cannot start libcurl");

    Status status = kind->site_open(site);
    if (status < 0)
        curl_global_cleanup();
    else
        site->kind = kind;
    return status;
}

void engine_site_close(EngineSite *site) {
    if (!site->kind)
        return;
    site->kind->site_close(site);
    site->kind = NULL;
    curl_global_cleanup();
}
