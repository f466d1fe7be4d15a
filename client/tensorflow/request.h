/* One call of xla::LocalClient::Compile, and the steps that put its key together. */
#pragma once

#include "client/tensorflow/process.h"
#include "client/tensorflow/wire.h"
#include "client/tensorflow/xla.h"

#define DUMP_LABEL "xla"

typedef struct Request {
    LocalClient *client;
    const Computation *computation;
    const Shape *const *shapes;
    size_t shape_count;
    const Opaque *options;

    /* XLA's flags, from `options`. */
    const Opaque *flags;
    bool on_gpu, asks_for_dumps, is_autotuned;
    /* Once it has been compiled. */
    const LocalExecutable *compiled;
} Request;

static inline Bytes string_bytes(const String *string) {
    return (Bytes){string->data, string->size};
}

/* ---- key.c ---- */

/* `*key` is the caller's to free, even after a refusal. */
Refusal key_make(Request *request, oncecache_key **key);

/* The variables that XLA reads, for free(). NULL if memory ran out. */
char *variables_describe(void);

/* ---- unit.c: `module` is a serialized HloModuleProto ---- */

#define NAME_SIZE 128

/* As TensorFlow named it. */
Bytes unit_full_name(Bytes module);
/* The name of the Python function. */
void unit_name(Bytes module, char *out, size_t capacity);
Refusal unit_add(oncecache_key *key, Bytes module);

/* ---- flags.c ---- */

Refusal flags_add(oncecache_key *key, Request *request, Bytes module_name);
/* A flag's value, for free(), by its number in xla.proto. NULL if memory ran out. */
char *flag_text(const Request *request, uint64_t number);
/* `folder` is NULL for no dumps. */
void dumps_redirect(Opaque *flags, const char *folder);

/* ---- gpu.c ---- */

/* Call it for every compile on a GPU, cached or not: XLA keeps the tools that it finds first. */
Refusal cuda_tools_check(const Request *request);
/* Adds "compiler", "memory_limit" and "target". The tools must have been checked. */
Refusal gpu_add(oncecache_key *key, const Request *request);

/* ---- hlo_text.c ---- */

/* Prints the HLO without names and source locations. `out` must be empty. */
void hlo_print(const LocalExecutable *executable, String *out);
/* An oncecache_ir_fn, for a Request that has been compiled. */
void hlo_attach(void *request, oncecache_draft *draft);

/* ---- compile.c ---- */

/* Takes the place of xla.compile. */
XlaCompile compile_or_load;
