/*
 * Why a call is not cached. A refusal travels up like any error, and leaves its reason beside the
 * message. docs/cc.md explains each one.
 */
#pragma once

#include "base/error.h"

typedef enum Refusal {
    REFUSAL_SYSTEM_ERROR, /* any error that is not a refusal */
    REFUSAL_UNKNOWN_COMPILER,
    REFUSAL_UNKNOWN_FLAG,
    REFUSAL_NOT_A_COMPILE,
    REFUSAL_SOURCES,
    REFUSAL_LANGUAGE,
    REFUSAL_OUTPUT,
    REFUSAL_QUOTING,
    REFUSAL_ENVIRONMENT,
    REFUSAL_PROBE_FAILED,
    REFUSAL_TIME_MACRO,
    REFUSAL_HIDDEN_INPUT,
    REFUSAL_INPUT_CHANGED,
    REFUSAL_OUTPUT_SHARED,
    REFUSAL_RANDOM_NAMES,
} Refusal;

#define refuse(refusal, ...) (refusal_note(refusal), error_set(ONCECACHE_E_INVALID, __VA_ARGS__))

void refusal_note(Refusal refusal);

/* The counter's name for the latest error, such as "cc.unknown_flag". Forgets the refusal. */
const char *refusal_take(void);
