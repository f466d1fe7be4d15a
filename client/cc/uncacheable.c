#include "client/cc/uncacheable.h"

static const char *const reasons[] = {
    [REFUSAL_SYSTEM_ERROR] = "cc.system_error",
    [REFUSAL_UNKNOWN_COMPILER] = "cc.unknown_compiler",
    [REFUSAL_UNKNOWN_FLAG] = "cc.unknown_flag",
    [REFUSAL_NOT_A_COMPILE] = "cc.not_a_compile",
    [REFUSAL_SOURCES] = "cc.not_one_source",
    [REFUSAL_LANGUAGE] = "cc.language",
    [REFUSAL_OUTPUT] = "cc.output_not_a_file",
    [REFUSAL_QUOTING] = "cc.quoting",
    [REFUSAL_ENVIRONMENT] = "cc.environment",
    [REFUSAL_PROBE_FAILED] = "cc.probe_failed",
    [REFUSAL_TIME_MACRO] = "cc.time_macro",
    [REFUSAL_HIDDEN_INPUT] = "cc.hidden_input",
    [REFUSAL_INPUT_CHANGED] = "cc.input_changed",
    [REFUSAL_OUTPUT_SHARED] = "cc.output_shared",
    [REFUSAL_RANDOM_NAMES] = "cc.random_names",
};

static _Thread_local Refusal latest;

void refusal_note(Refusal refusal) {
    latest = refusal;
}

const char *refusal_take(void) {
    const char *reason = reasons[latest];

    latest = REFUSAL_SYSTEM_ERROR;
    return reason;
}
