/*
 * Serves one compile, in these steps:
 *
 * 1. Make the key. If the compile is refused, count that and call XLA as TensorFlow did.
 * 2. Fetch, and load a hit. liboncecache rejects one that will not load, and fetches again.
 * 3. With a lease or a pass, compile, with dumps only where the lease says. Publish the result.
 *
 * Only XLA's own compile errors reach TensorFlow. This runs on whichever thread TensorFlow compiles
 * on, and never calls Python: another thread may hold the GIL while it waits for the result. A
 * lease ends before the program first runs, so its holder never waits for another worker.
 */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/macros.h"
#include "client/tensorflow/request.h"

#define MESSAGE_SIZE 1024

/* From xla/service/cpu/executable.proto. */
enum {
    RESULT_TARGET_MACHINE = 9,
    TARGET_MACHINE_FEATURES = 3
};

DEFINE_CLEANUP(oncecache_key *, oncecache_key_free)
DEFINE_CLEANUP(oncecache_entry *, oncecache_entry_free)
DEFINE_CLEANUP(oncecache_lease *, oncecache_lease_free)
DEFINE_CLEANUP(oncecache_draft *, oncecache_draft_free)

static void options_destroy_cleanup(Opaque *options) {
    xla.options_destroy(options);
}

/* Copies the options, with their dumps moved to `folder`, or turned off if that is NULL. */
static void options_make(Opaque *options, const Request *request, const char *folder) {
    xla.options_copy(options, request->options);
    if (request->asks_for_dumps)
        dumps_redirect(xla.options_flags(options), folder);
}

static void request_compile(const Request *request, const Opaque *options,
                            ExecutablesOrError *out) {
    xla.compile(out, request->client, request->computation, request->shapes, request->shape_count,
                options);
}

static void request_compile_dumping(const Request *request, const char *folder,
                                    ExecutablesOrError *out) {
    AUTO(options_destroy) Opaque options;

    options_make(&options, request, folder);
    request_compile(request, &options, out);
}

/* ---- A hit ---- */

typedef struct Loading {
    const Request *request;
    LocalExecutable *loaded;
} Loading;

static oncecache_load_result entry_load(void *user, const oncecache_entry *entry, char *message,
                                        size_t capacity) {
    Loading *loading = user;
    AUTO(options_destroy) Opaque options;
    ExecutableOrError result;
    /* XLA only reads it, so it can point into the entry. */
    String serialized = {0};

    options_make(&options, loading->request, NULL);
    serialized.data = (char *)oncecache_entry_part(entry, ONCECACHE_EXECUTABLE, &serialized.size);
    xla.load(&result, loading->request->client, &serialized, &options);
    if (result.status != XLA_OK) {
        xla_status_describe(&result.status, message, capacity);
        xla.status_destroy(&result.status);
        return ONCECACHE_LOAD_REJECT;
    }
    loading->loaded = result.value;
    return ONCECACHE_LOAD_DONE;
}

static void hit_return(LocalExecutable *loaded, ExecutablesOrError *out) {
    LocalExecutable **one = xla.allocate(sizeof(void *));

    *one = loaded;
    *out = (ExecutablesOrError){XLA_OK, one, one + 1, one + 1};
}

/* Goes on with the fresh result. A program that does not compile should have had no hit. */
static void hit_verify(const Request *request, const oncecache_key *key,
                       const oncecache_entry *entry, LocalExecutable *loaded,
                       ExecutablesOrError *out) {
    AUTO(string_clear) String cached = STRING_EMPTY(cached);
    AUTO(string_clear) String compiled = STRING_EMPTY(compiled);
    char failure[MESSAGE_SIZE] = "The compile failed: ";

    hlo_print(loaded, &cached);
    xla.executable_destroy(&loaded);
    request_compile_dumping(request, NULL, out);
    if (out->status == XLA_OK)
        hlo_print(*out->begin, &compiled);
    else
        xla_status_describe(&out->status, strchr(failure, '\0'), sizeof failure - strlen(failure));
    Bytes fresh =
        out->status == XLA_OK ? string_bytes(&compiled) : (Bytes){failure, strlen(failure)};
    /* The HLO then holds choices that were made by timing, and so vary from run to run. */
    if (request->is_autotuned && out->status == XLA_OK && !bytes_are(fresh, cached.data))
        oncecache_count_unverified(process.client, "tensorflow.autotuned");
    else
        oncecache_compare(process.client, key, oncecache_entry_id(entry), cached.data, cached.size,
                          fresh.data, fresh.size);
}

/* ---- A miss ---- */

/*
 * At each load, XLA adds LLVM's tuning flags to AVX-512, takes them for instructions that the
 * processor lacks, and logs errors that warn of SIGILL. Loading generates no code, and the key has
 * the processor. So the entry's list of features has both kinds turned off.
 */
static void false_errors_prevent(String *serialized) {
    static const char *const causes[] = {"+prefer-", "+avx512"};
    Bytes machine = wire_find(string_bytes(serialized), RESULT_TARGET_MACHINE);
    Bytes features = wire_find(machine, TARGET_MACHINE_FEATURES);

    for (size_t i = 0; i < COUNT_OF(causes); i++)
        for (char *at; (at = memmem(features.data, features.size, causes[i], strlen(causes[i])));)
            *at = '-';
}

static void lease_fail(oncecache_lease *lease, const XlaStatus *status) {
    char message[MESSAGE_SIZE];

    xla_status_describe(status, message, sizeof message);
    oncecache_lease_fail(lease, message);
}

static void refused_program_name(const Request *request, Refusal refusal, uint64_t compile_ns) {
    AUTO(string_clear) String serialized = STRING_EMPTY(serialized);
    char name[NAME_SIZE] = "";

    if (xla.proto_serialize(&request->computation->proto, &serialized))
        unit_name(string_bytes(&serialized), name, sizeof name);
    refusal_name(refusal, name, compile_ns);
}

static void lease_publish(const Request *request, oncecache_lease *lease, uint64_t compile_ns) {
    AUTO(oncecache_draft_free) oncecache_draft *draft = NULL;
    StringOrError serialized;

    /* On a GPU, a load dumps as the executable's flags say, and they name the lease's folder. */
    if (request->asks_for_dumps)
        dumps_redirect(&xla.module_config(request->compiled->executable->module)->flags, NULL);
    xla.serialize(&serialized, &(CompilerClient){.client = request->client}, request->compiled);
    if (serialized.status != XLA_OK) {
        /* Fail, and do not give up: each waiter in turn would get the lease and find the same. */
        lease_fail(lease, &serialized.status);
        xla.status_destroy(&serialized.status);
        refusal_count(REFUSAL_CANNOT_SERIALIZE);
        refused_program_name(request, REFUSAL_CANNOT_SERIALIZE, compile_ns);
        return;
    }
    if (!request->on_gpu)
        false_errors_prevent(&serialized.value);
    bool drafted = oncecache_draft_new(&draft) >= 0 &&
                   oncecache_draft_add(draft, ONCECACHE_EXECUTABLE, serialized.value.data,
                                       serialized.value.size) >= 0;
    string_clear(&serialized.value);
    if (drafted)
        oncecache_lease_publish(lease, draft);
    else
        oncecache_lease_fail(lease, oncecache_last_error());
}

static void miss_compile(Request *request, oncecache_lease *lease, ExecutablesOrError *out) {
    uint64_t began_ns = clock_ns(CLOCK_MONOTONIC);

    request_compile_dumping(request, oncecache_lease_dump_folder(lease, DUMP_LABEL), out);
    if (out->status != XLA_OK) {
        lease_fail(lease, &out->status);
        return;
    }
    request->compiled = *out->begin;
    lease_publish(request, lease, clock_ns(CLOCK_MONOTONIC) - began_ns);
}

/* ---- Either ---- */

static bool lease_is_usable(const oncecache_lease *lease) {
    const char *reason = oncecache_lease_pass_reason(lease);

    return !oncecache_lease_cache_unavailable(lease) &&
           !(reason && strcmp(reason, "will_not_load") == 0);
}

static void request_serve(Request *request, const oncecache_key *key, ExecutablesOrError *out) {
    AUTO(oncecache_entry_free) oncecache_entry *entry = NULL;
    AUTO(oncecache_lease_free) oncecache_lease *lease = NULL;
    Loading loading = {request};

    if (process.observer)
        process.observer("");
    oncecache_fetch_and_load(process.client, key, ONCECACHE_WAIT_DEFAULT, "tensorflow", entry_load,
                             &loading, &entry, &lease);
    if (entry && oncecache_should_verify(process.client, key))
        hit_verify(request, key, entry, loading.loaded, out);
    else if (entry)
        hit_return(loading.loaded, out);
    else if (lease && lease_is_usable(lease))
        miss_compile(request, lease, out);
    else
        request_compile(request, request->options, out);
}

static Refusal request_check(Request *request, const void *caller) {
    const void *platform = xla.platform(request->client);
    Dl_info function;

    request->on_gpu = object_is(platform, xla.cuda_platform_vtable);
    if (request->on_gpu)
        TRY_CACHEABLE(cuda_tools_check(request));
    else if (!object_is(platform, xla.host_platform_vtable))
        return REFUSAL_OTHER_PLATFORM;
    /* For one, experimental_get_compiler_ir() prints the result, and must show this job's names. */
    if (!dladdr(caller, &function) || function.dli_saddr != xla.build_executable)
        return REFUSAL_OTHER_CALLER;
    /* TensorFlow would serialize a hit again for that cache, and fail the job if it could not. */
    return xla.jit_flags()->persistent_cache_directory.size > 0 ? REFUSAL_OWN_CACHE : CACHEABLE;
}

ExecutablesOrError *compile_or_load(ExecutablesOrError *out, LocalClient *client,
                                    const Computation *computation, const Shape *const *shapes,
                                    size_t shape_count, const Opaque *options) {
    AUTO(oncecache_key_free) oncecache_key *key = NULL;
    /* Asking options for their flags may change them. */
    AUTO(options_destroy) Opaque copy;

    xla.options_copy(&copy, options);
    Request request = {client, computation, shapes, shape_count, options, xla.options_flags(&copy)};
    Refusal refusal = request_check(&request, __builtin_return_address(0));
    if (refusal == CACHEABLE)
        refusal = key_make(&request, &key);
    if (refusal == CACHEABLE) {
        request_serve(&request, key, out);
    } else {
        refusal_count(refusal);

        uint64_t began_ns = clock_ns(CLOCK_MONOTONIC);
        request_compile(&request, options, out);
        refused_program_name(&request, refusal, clock_ns(CLOCK_MONOTONIC) - began_ns);
    }
    return out;
}
