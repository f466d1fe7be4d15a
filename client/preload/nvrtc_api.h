/*
 * What the preload library and the NVRTC cache (client/nvrtc/) agree on: which of NVRTC's functions
 * are wrapped, and how a call is handed over.
 *
 * A function is wrapped if it takes a program. Each has at most six arguments, all integers or
 * pointers, and returns an int. So one function type serves for all, with no header of CUDA's.
 */
#pragma once

#include <stdatomic.h>

#include "client/preload/loaded_object.h"

/* The getters come last, each after the function that gives its size. */
#define NVRTC_FUNCTIONS(X, extra)                                                                  \
    X(CreateProgram, extra)                                                                        \
    X(DestroyProgram, extra)                                                                       \
    X(AddNameExpression, extra)                                                                    \
    X(SetFlowCallback, extra)                                                                      \
    X(CompileProgram, extra)                                                                       \
    X(GetLoweredName, extra)                                                                       \
    X(GetPCHCreateStatus, extra)                                                                   \
    X(GetPCHHeapSizeRequired, extra)                                                               \
    X(GetCUBINSize, extra)                                                                         \
    X(GetCUBIN, extra)                                                                             \
    X(GetLTOIRSize, extra)                                                                         \
    X(GetLTOIR, extra)                                                                             \
    X(GetOptiXIRSize, extra)                                                                       \
    X(GetOptiXIR, extra)                                                                           \
    X(GetPTXSize, extra)                                                                           \
    X(GetPTX, extra)                                                                               \
    X(GetProgramLogSize, extra)                                                                    \
    X(GetProgramLog, extra)                                                                        \
    X(GetTileIRSize, extra)                                                                        \
    X(GetTileIR, extra)                                                                            \
    X(GetNVVMSize, extra)                                                                          \
    X(GetNVVM, extra)

#define NVRTC_ENUMERATOR(name, extra) NVRTC_##name,
typedef enum NvrtcFunction {
    NVRTC_FUNCTIONS(NVRTC_ENUMERATOR, ) NVRTC_COUNT
} NvrtcFunction;

static inline const char *nvrtc_function_name(NvrtcFunction function) {
#define NVRTC_NAME(name, extra) "nvrtc" #name,
    /* Not pointers, which every process would have to relocate. */
    static const char names[][32] = {NVRTC_FUNCTIONS(NVRTC_NAME, )};
    return names[function];
}

#define NVRTC_SUCCESS 0
#define NVRTC_ERROR_INTERNAL_ERROR 11

#define NVRTC_PARAMETERS void *a, void *b, void *c, void *d, void *e, void *f
#define NVRTC_ARGUMENTS ((void *[]){a, b, c, d, e, f})
typedef int NvrtcEntry(NVRTC_PARAMETERS);

static inline int nvrtc_entry_call(NvrtcEntry *entry, void *const arguments[6]) {
    return entry ? entry(arguments[0], arguments[1], arguments[2], arguments[3], arguments[4],
                         arguments[5])
                 : NVRTC_ERROR_INTERNAL_ERROR;
}

/* One NVRTC of the process. It is never unloaded. */
typedef struct Nvrtc {
    ElfObject object;
    NvrtcEntry *real[NVRTC_COUNT]; /* NULL for a function that this version lacks */
    /* Set once some calls may reach NVRTC unwrapped, and so would not see the results of a hit. */
    const atomic_bool *bypassed;
} Nvrtc;

/* Increase the number with any change to this header: an upgrade may replace a running job's. */
#define NVRTC_CACHE_ENTRY oncecache_nvrtc_call_1
#define NVRTC_CACHE_NAME "liboncecache-nvrtc.so"
typedef int NvrtcCacheEntry(const Nvrtc *nvrtc, NvrtcFunction function, void *const arguments[6]);
