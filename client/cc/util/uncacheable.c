#include "client/cc/util/uncacheable.h"

#include <string.h>

#include "base/text.h"
#include "client/common/command.h"

static _Thread_local const char *latest = UNCACHEABLE_SYSTEM_ERROR;

void uncacheable_set_reason(const char *reason) {
    latest = reason;
}

void uncacheable_count(oncecache_client *client) {
    const char *reason = latest, *verbose = getenv("ONCECACHE_CC_VERBOSE");

    latest = UNCACHEABLE_SYSTEM_ERROR;
    if (text_is_set(verbose) && strcmp(verbose, "0") != 0)
        say("not cached (%s): %s", reason, error_message());
    (void)oncecache_count_uncached(client, reason);
}
