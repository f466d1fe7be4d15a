/*
 * Records what NVRTC looks at while it compiles, through hooks on its imports (imports.h).
 *
 * Files     Each path is examined just before NVRTC uses it, and again after the compile.
 * Variables None that NVRTC reads may be set, except for a few that shape no output.
 * The time  NVRTC asks ctime() for __TIME__ and __DATE__ at every compile, used or not. A traced
 *           compile gets a text with which they are not valid tokens. So a compile that succeeds
 *           has used neither, even through token pasting.
 * The rest  A call of any other hooked function is a hidden input.
 */
#pragma once

#include "client/cc/deps/fs_snapshot.h"
#include "client/nvrtc/program.h"

typedef struct Trace {
    const Compile *compile;
    FsSnapshot files;
    Failure failure;     /* the first thing that rules out caching */
    const char *refusal; /* its reason */
    bool asked_time;
    bool asked_pid;   /* which NVRTC puts into symbol names, if the program has no external one */
    bool read_stream; /* such as a pipe, which a second compile could not read again */
} Trace;

/* Compiles the program, and returns NVRTC's result. */
int trace_compile(const Compile *compile, StrList options, Trace *trace);

/* Calls a function of NVRTC whose use of files is of no interest. */
int untraced_call(NvrtcEntry *entry, void *const arguments[6]);

/* Fails if a variable is set that is among `names`, or that NVRTC is known to read. */
Status variables_check(StrList names);
/* All that NVRTC has read in this process, since it reads some only once. */
StrList variables_seen(Arena *arena);

bool hook_exists(const char *name);
/* The hook for that import, or NULL if the C library lacks the function. */
void *hook_prepare(const char *name);
