#include "client/cc/util/uncacheable.h"

#include <string.h>

#include "base/text.h"
#include "client/common/command.h"

static const char *const reasons[] = {
    [UNCACHEABLE_SYSTEM_ERROR] = "cc.system_error",
    [UNCACHEABLE_UNKNOWN_COMPILER] = "cc.unknown_compiler",
    [UNCACHEABLE_UNKNOWN_FLAG] = "cc.unknown_flag",
    [UNCACHEABLE_NOT_A_COMPILE] = "cc.not_a_compile",
    [UNCACHEABLE_SOURCES] = "cc.not_one_source",
    [UNCACHEABLE_LANGUAGE] = "cc.language",
    [UNCACHEABLE_OUTPUT] = "cc.output_not_a_file",
    [UNCACHEABLE_QUOTING] = "cc.quoting",
    [UNCACHEABLE_ENVIRONMENT] = "cc.environment",
    [UNCACHEABLE_PROBE_FAILED] = "cc.probe_failed",
    [UNCACHEABLE_TIME_MACRO] = "cc.time_macro",
    [UNCACHEABLE_HIDDEN_INPUT] = "cc.hidden_input",
    [UNCACHEABLE_INPUT_CHANGED] = "cc.input_changed",
    [UNCACHEABLE_OUTPUT_SHARED] = "cc.output_shared",
    [UNCACHEABLE_RANDOM_NAMES] = "cc.random_names",
};

static _Thread_local UncacheableReason latest;

void uncacheable_set_reason(UncacheableReason reason) {
    latest = reason;
}

void uncacheable_count(oncecache_client *client) {
    const char *reason = reasons[latest], *verbose = getenv("ONCECACHE_CC_VERBOSE");

    latest = UNCACHEABLE_SYSTEM_ERROR;
    if (text_is_set(verbose) && strcmp(verbose, "0") != 0)
        say("not cached (%s): %s", reason, error_message());
    (void)oncecache_count_uncached(client, reason);
}
