/*
 * The worker log, in which a job's processes tell `run` and `doctor` whether they have their
 * adapter. This header has what its writers (python_imports.c, oncecache_hooks/worker_log.py) and
 * its reader (client/cli/run/workers.c) must agree on.
 *
 * It is a memfd, named as the job's state is (client/lib/job_state.c): "/proc/PID/fd/N:NAME". A
 * record is one appended line of these fields, with tabs between them:
 *
 *     EVENT  JOB  FRAMEWORK  DETAIL  PID  COMMAND LINE
 *
 * The events are:
 *
 *     hooked       the framework is being imported, and will find its adapter
 *     lost         it will not; DETAIL is one of the causes below
 *     active       the adapter is in use, whatever was said before; FRAMEWORK is "jax", or "*" for
 *                  all the others
 *     failed       the adapter raised the error in DETAIL
 *     reached      the process has reached its daemon; only if WORKER_CHECK_VARIABLE is on
 *     unreachable  it has not, because of DETAIL
 */
#pragma once

#include "base/macros.h"

#define WORKER_LOG_VARIABLE "ONCECACHE_WORKER_LOG"
#define WORKER_CHECK_VARIABLE "ONCECACHE_WORKER_CHECK"
/* Increase the number with any change to the fields, as a job can mix versions. */
#define WORKER_LOG_PREFIX "oncecache-workers-1-"
/* Nothing is added to a log of this size. */
#define WORKER_LOG_SIZE_MAX (64 * MIB)
#define WORKER_RECORD_MAX 1024

#define CAUSE_ISOLATED "isolated"
#define CAUSE_IGNORES_ENVIRONMENT "ignores_environment"
#define CAUSE_NO_SITE "no_site"
#define CAUSE_OLD_PYTHON "old_python"
#define CAUSE_PATH "path"
#define CAUSE_SITECUSTOMIZE "sitecustomize"
#define CAUSE_TORCH_AUTOLOAD "torch_autoload"
#define CAUSE_TRITON_IN_TREE "triton_in_tree"

/* How a framework comes to load its adapter. */
typedef enum Hook {
    HOOK_JAX_PLUGIN,
    HOOK_TORCH_ENTRY_POINT,
    HOOK_TRITON_ENTRY_POINT,
    HOOK_SITECUSTOMIZE,
} Hook;

/* With no pointers, which every process would have to relocate. */
typedef struct Framework {
    char name[12];
    /* An extension module that its import always loads: the function, and a part of the path. */
    char function[20], file[36];
    Hook hook;
} Framework;

static const Framework frameworks[] = {
    {"jax", "PyInit__jax", "/jaxlib/_jax.", HOOK_JAX_PLUGIN},
    {"torch", "PyInit__C", "/torch/_C.", HOOK_TORCH_ENTRY_POINT},
    {"triton", "PyInit_libtriton", "/triton/_C/libtriton.", HOOK_TRITON_ENTRY_POINT},
    {"cutlass", "PyInit__cutlass_ir", "/_mlir_libs/_cutlass_ir.", HOOK_SITECUSTOMIZE},
    {"tensorflow", "PyInit__pywrap_tfe", "/tensorflow/python/_pywrap_tfe.", HOOK_SITECUSTOMIZE},
};
