#include "client/cc/util/uncacheable.h"

#include <string.h>

#include "base/text.h"
#include "client/common/command.h"

static _Thread_local const char *latest = UNCACHEABLE_SYSTEM_ERROR;

/* What uncacheable_count() has counted, if anything. */
static const char *counted_reason;
static Failure counted;

void uncacheable_set_reason(const char *reason) {
    latest = reason;
}

static bool is_verbose(void) {
    const char *verbose = getenv("ONCECACHE_CC_VERBOSE");

    return text_is_set(verbose) && strcmp(verbose, "0") != 0;
}

void uncacheable_count(oncecache_client *client) {
    const char *reason = latest;

    latest = UNCACHEABLE_SYSTEM_ERROR;
    counted_reason = reason;
    failure_keep(&counted, ONCECACHE_E_INVALID);
    if (is_verbose())
        say("not cached (%s): %s", reason, error_message());
    (void)oncecache_count_uncached(client, reason);
}

void uncacheable_count_result(oncecache_client *client, const char *output) {
    if (!is_verbose() && strcmp(latest, UNCACHEABLE_SYSTEM_ERROR) == 0)
        say("could not publish %s: %s", output, error_message());
    uncacheable_count(client);
}

void uncacheable_name(oncecache_client *client, const char *name, uint64_t compile_ns) {
    if (counted_reason && strcmp(counted_reason, UNCACHEABLE_NOT_A_COMPILE) != 0)
        (void)oncecache_note_uncached(client, name, counted_reason, counted.message, compile_ns);
}
