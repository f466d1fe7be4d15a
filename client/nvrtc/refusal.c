#include "client/nvrtc/refusal.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/switches.h"

static _Thread_local const char *latest;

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
    if (switch_is_on(getenv("ONCECACHE_CC_VERBOSE")))
        fprintf(stderr, "oncecache: %s is not cached (%s): %s\n", program, reason, error_message());
    (void)oncecache_count_uncached(client, reason);
}
