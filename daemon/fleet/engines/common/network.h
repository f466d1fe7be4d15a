/*
 * How every engine reaches its server. libcurl makes all connections, those to Redis too: so name
 * lookups have a time limit, TLS checks certificates and host names in one way, and no wait is deaf
 * to `stopping`. hiredis's own connections have none of these.
 */
#pragma once

#include <curl/curl.h>

#include "daemon/fleet/engines/engine.h"

/* The longest that any wait goes without a look at `stopping`. */
#define WAIT_SLICE_MS 100

/* Sets what all transfers have in common. `complaint` gets libcurl's words, and must stay. */
Status network_prepare(CURL *handle, const EngineSite *site, const char *url,
                       char errbuf[CURL_ERROR_SIZE]);

/* Each fails with ONCECACHE_E_UNAVAILABLE. `server` is for messages. */
Status network_check_stopping(const EngineSite *site);
Status network_check_timeout(const EngineSite *site, const char *server, uint64_t progress_at);

/* Waits a slice at most, until `fd` is ready for poll()'s `events`. Returns whether it is. */
bool network_poll(int fd, short events);

/* Says why a transfer failed. */
Status network_error(const char *server, CURLcode code, const char *errbuf);
