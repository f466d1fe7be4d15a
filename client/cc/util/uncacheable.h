/*
 * Why a call is not cached. error_uncacheable() fails like error_set(), and also records a reason
 * for the counters. docs/cc.md explains each reason.
 */
#pragma once

#include "base/error.h"

typedef enum UncacheableReason {
    UNCACHEABLE_SYSTEM_ERROR, /* any error without a reason of its own */
    UNCACHEABLE_UNKNOWN_COMPILER,
    UNCACHEABLE_UNKNOWN_FLAG,
    UNCACHEABLE_NOT_A_COMPILE,
    UNCACHEABLE_SOURCES,
    UNCACHEABLE_LANGUAGE,
    UNCACHEABLE_OUTPUT,
    UNCACHEABLE_QUOTING,
    UNCACHEABLE_ENVIRONMENT,
    UNCACHEABLE_PROBE_FAILED,
    UNCACHEABLE_TIME_MACRO,
    UNCACHEABLE_HIDDEN_INPUT,
    UNCACHEABLE_INPUT_CHANGED,
    UNCACHEABLE_OUTPUT_SHARED,
    UNCACHEABLE_RANDOM_NAMES,
} UncacheableReason;

#define error_uncacheable(reason, ...)                                                             \
    (uncacheable_set_reason(reason), error_set(ONCECACHE_E_INVALID, __VA_ARGS__))

void uncacheable_set_reason(UncacheableReason reason);

/* Counts the latest error under its reason, such as "cc.unknown_flag", and resets the reason. */
void uncacheable_count(oncecache_client *client);
