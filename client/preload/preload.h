/*
 * The preload library, which `oncecache run` adds to LD_PRELOAD. It is how compilers are
 * intercepted wherever they start: nvcc, gcc and clang as processes (compiler_exec.c), and NVRTC
 * inside one (nvrtc.c). It also keeps the adapters on a Python's path (python_path.c), and notices
 * a Python that has lost them (python_imports.c).
 *
 * It is in every process of a job, so it must load in any of them. It therefore depends on no
 * library, and imports each function of the C library weakly and with no version. It has no
 * thread-local data, and is never built with a sanitizer.
 *
 * This header has what the library and the `oncecache` program must agree on.
 */
#pragma once

#include "base/switches.h"

#define PRELOAD_NAME "liboncecache-preload.so"

/* The path in LD_PRELOAD goes into this folder and out again. Its README says why. */
#define PRELOAD_DETOUR "before-libasan.so/.."

/* A switch (base/switches.h) for all that the library does. It is on by default. */
#define INTERCEPT_VARIABLE "ONCECACHE_INTERCEPT"

/* Takes the values of INTERCEPT_VARIABLE and DISABLE_VARIABLE. */
static inline bool preload_is_on(const char *intercept, const char *disable) {
    return !switch_is_turned_off(intercept) && !switch_is_on(disable);
}

/* The folder of the Python package, and the folder below it that has the sitecustomize. */
#define PYTHON_FOLDER_VARIABLE "ONCECACHE_PYTHON_FOLDER"
#define PYTHON_STARTUP_FOLDER "/oncecache_hooks/startup"

/* Set for all that the compiler wrapper starts, which must not be wrapped again. */
#define INSIDE_VARIABLE "ONCECACHE_CC_INSIDE"

/* `run` saves its own LD_LIBRARY_PATH under this prefix, as the program may need it to start. */
#define SAVED_PREFIX "ONCECACHE_PROGRAM_"

/* oncecache --intercepted [LD_NAME=VALUE]... -- PATH ARGV0 ARGUMENT... Alone, it just succeeds. */
#define INTERCEPTED_OPTION "--intercepted"
