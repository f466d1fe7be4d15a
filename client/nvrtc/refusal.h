/*
 * Why an NVRTC compile is not cached. Steps fail with error_uncacheable(), as in the compiler
 * wrapper. docs/nvrtc.md explains each reason.
 */
#pragma once

#include "client/cc/util/uncacheable.h"

#define REFUSED_SYSTEM_ERROR "nvrtc.system_error" /* any error without a reason of its own */
#define REFUSED_UNKNOWN_LIBRARY "nvrtc.unknown_library"
#define REFUSED_UNKNOWN_OPTION "nvrtc.unknown_option"
#define REFUSED_PRECOMPILED_HEADER "nvrtc.precompiled_header"
#define REFUSED_ENVIRONMENT "nvrtc.environment"
#define REFUSED_TIME_MACRO "nvrtc.time_macro"
#define REFUSED_TEMPORARY_PATH "nvrtc.temporary_path"
#define REFUSED_HIDDEN_INPUT "nvrtc.hidden_input"
#define REFUSED_INPUT_CHANGED "nvrtc.input_changed"
#define REFUSED_CALLBACK "nvrtc.flow_callback"
#define REFUSED_COMPILED_AGAIN "nvrtc.compiled_again"
#define REFUSED_INTERPOSED "nvrtc.interposed"
#define REFUSED_FAILED "nvrtc.compile_failed"
/* `run` knows this ending: the daemon counted a hit, and yet the worker compiled. */
#define REFUSED_GUARD_MISS "nvrtc.guard_miss"

/* Gives the reason of this thread's latest error, and resets it. */
const char *refusal_take(void);

/* Counts this thread's latest error under `reason`. */
void refusal_count(oncecache_client *client, const char *reason, const char *program);
/* Once the compile that began then has ended: names it, if this thread has counted it. */
void refusal_name(oncecache_client *client, const char *program, uint64_t began_ns);
