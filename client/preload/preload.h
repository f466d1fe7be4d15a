/*
 * The preload library, which `oncecache run` adds to LD_PRELOAD. It is how compilers are
 * intercepted wherever they start: nvcc, gcc and clang as processes (compiler_exec.c), and NVRTC
 * inside one (nvrtc.c).
 *
 * It is in every process of a job, so it must load in any of them. It therefore depends on no
 * library, and imports each function of the C library weakly and with no version. It has no
 * thread-local data, and is never built with a sanitizer.
 *
 * This header has what the library and the `oncecache` program must agree on.
 */
#pragma once

#define PRELOAD_NAME "liboncecache-preload.so"

/* The path in LD_PRELOAD goes into this folder and out again. Its README says why. */
#define PRELOAD_DETOUR "before-libasan.so/.."

/* "0" turns interception off. */
#define INTERCEPT_VARIABLE "ONCECACHE_INTERCEPT"

/* Set for all that the compiler wrapper starts, which must not be wrapped again. */
#define INSIDE_VARIABLE "ONCECACHE_CC_INSIDE"

/* `run` saves its own LD_LIBRARY_PATH under this prefix, as the program may need it to start. */
#define SAVED_PREFIX "ONCECACHE_PROGRAM_"

/* oncecache --intercepted [LD_NAME=VALUE]... -- PATH ARGV0 ARGUMENT... Alone, it just succeeds. */
#define INTERCEPTED_OPTION "--intercepted"
