#include "client/nvrtc/refusal.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/text.h"

static _Thread_local const char *latest;
/* What refusal_count() has counted, until refusal_name() names it. */
static _Thread_local const char *counted_reason;
static _Thread_local Failure counted;

/* In place of the wrapper's, whose snapshots of the file system give a reason of their own. */
void uncacheable_set_reason(const char *reason) {
    latest = strcmp(reason, UNCACHEABLE_INPUT_CHANGED) == 0 ? REFUSED_INPUT_CHANGED : reason;
}

const char *refusal_take(void) {
    const char *reason = latest ? latest : REFUSED_SYSTEM_ERROR;

    latest = NULL;
    return reason;
}

void refusal_count(oncecache_client *client, const char *reason, const char *program) {
    const char *verbose = getenv("ONCECACHE_CC_VERBOSE");

    if (text_is_set(verbose) && strcmp(verbose, "0") != 0)
        fprintf(stderr, "oncecache: %s is not cached (%s): %s\n", program, reason, error_message());
    counted_reason = reason;
    failure_keep(&counted, ONCECACHE_E_INVALID);
    (void)oncecache_count_uncached(client, reason);
}

void refusal_name(oncecache_client *client, const char *program, uint64_t began_ns) {
    if (counted_reason)
        (void)oncecache_note_uncached(client, program, take(counted_reason), counted.message,
                                      clock_ns(CLOCK_MONOTONIC) - began_ns);
}
