/*
 * The key of a compile: the HLO (unit.c), XLA's flags (flags.c), the other arguments of the call,
 * and what XLA reads from the process. A step of liboncecache that fails makes the last one fail.
 */
#include <stdio.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/macros.h"
#include "client/tensorflow/request.h"

/* A description is cut at 2,000 bytes. The batch, whose shape changes most often, comes first. */
#define SHAPES_DESCRIBED 40

/* With more than one of these, ranks must run the same executable, and may compile it together. */
static const char *const counts[] = {"num_replicas: ", "num_partitions: ", "process_count: "};

static bool variable_is_read(const char *variable) {
    char name[NAME_SIZE];

    snprintf(name, sizeof name, "%.*s", (int)strcspn(variable, "="), variable);
    return regexec(&process.variables, name, 0, NULL, 0) == 0 &&
           regexec(&process.variables_left_out, name, 0, NULL, 0) != 0;
}

/* The first variable after `previous`, in the order of strcmp(), or NULL. */
static const char *variable_after(const char *previous) {
    const char *next = NULL;

    for (char **each = environ; each && *each; each++)
        if (strcmp(*each, previous) > 0 && (!next || strcmp(*each, next) < 0) &&
            variable_is_read(*each))
            next = *each;
    return next;
}

char *variables_describe(void) {
    char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);

    if (!out)
        return NULL;
    for (const char *variable = ""; (variable = variable_after(variable));) {
        fputs(ftell(out) > 0 ? ", " : "", out);
        /* So that no value can pass for two variables. */
        for (const char *at = variable; *at; at++)
            fprintf(out, *at == ',' ? ",%c" : "%c", *at);
    }
    fclose(out);
    return text;
}

/* XLA reads some variables once, and others at each compile. A job may set them at any time. */
static Refusal variables_add(oncecache_key *key) {
    AUTO(free) char *now = variables_describe();

    if (!now)
        return REFUSAL_NO_KEY;
    oncecache_key_add_text(key, "environment", now);
    if (strcmp(now, process.variables_at_import) != 0)
        oncecache_key_add_text(key, "environment_at_import", process.variables_at_import);
    return CACHEABLE;
}

/* The layouts of the arguments belong to the unit, which `explain` describes by their shapes. */
static Refusal shapes_add(oncecache_key *key, const Request *request) {
    AUTO(free) char *description = NULL;
    size_t size;
    FILE *out = open_memstream(&description, &size);

    if (!out)
        return REFUSAL_NO_KEY;
    for (size_t i = 0; i < request->shape_count; i++) {
        AUTO(string_clear) String shape = STRING_EMPTY(shape);
        xla.shape_print(&shape, request->shapes[i], true);
        oncecache_key_append(key, "unit", shape.data, shape.size + 1);
        if (i < SHAPES_DESCRIBED)
            fprintf(out, "%sargument %.*s", i ? ", " : "", (int)strcspn(shape.data, "{"),
                    shape.data);
    }
    fclose(out);
    oncecache_key_describe(key, "unit", description);
    return CACHEABLE;
}

/* XLA refuses to describe options that hold a callback or a thread pool. */
static bool options_print(const Opaque *options, String *out) {
    OpaqueOrError proto;

    xla.options_to_proto(&proto, options);
    if (proto.status != XLA_OK) {
        xla.status_destroy(&proto.status);
        return false;
    }
    bool printed = xla.proto_print(&proto.value, out);
    xla.options_proto_destroy(&proto.value);
    return printed;
}

/*
 * All but the flags, which have a field of their own, and the device, which each load chooses. They
 * hold the result's shape, so they go into the unit, where `explain` reports a new shape only once.
 */
static Refusal options_add(oncecache_key *key, const Request *request) {
    AUTO(string_clear) String printed = STRING_EMPTY(printed);
    bool in_flags = false;

    if (!options_print(request->options, &printed))
        return REFUSAL_NO_KEY;
    for (Bytes text = string_bytes(&printed), line; (line = line_take(&text)).size > 0;) {
        for (size_t i = 0; i < COUNT_OF(counts); i++)
            if (bytes_start_with(line, counts[i]) && !bytes_end_with(line, ": 1\n"))
                return REFUSAL_COMMUNICATION;
        if (in_flags || bytes_are(line, "debug_options {\n"))
            in_flags = !bytes_are(line, "}\n");
        else if (!bytes_start_with(line, "device_ordinal: "))
            oncecache_key_append(key, "unit", line.data, line.size);
    }
    return CACHEABLE;
}

static void settings_add(oncecache_key *key) {
    char text[64];

    snprintf(text, sizeof text, "op_determinism=%d, tensor_float_32=%d", xla.requires_determinism(),
             xla.allows_tensor_float());
    oncecache_key_add_text(key, "settings", text);
}

/* XLA splits loops between the threads of its pool. */
static void processor_add(oncecache_key *key, const char *field, const Request *request) {
    const void *pool = xla.thread_pool(xla.backend(request->client));
    char cores[64];

    oncecache_key_add_text(key, field, process.processor);
    oncecache_key_describe(key, field, process.processor_description);
    snprintf(cores, sizeof cores, "usable %d, threads %d", xla.usable_cores(),
             pool ? xla.thread_count(pool) : 0);
    oncecache_key_add_text(key, "cores", cores);
}

static Refusal platform_add(oncecache_key *key, const Request *request, Bytes module) {
    if (!request->on_gpu) {
        oncecache_key_add_text(key, "compiler", process.compiler);
        processor_add(key, "target", request);
        return CACHEABLE;
    }
    /* A part of the program is offloaded to the host. */
    if (bytes_contain(module, "_xla_compute_type"))
        processor_add(key, "host", request);
    return gpu_add(key, request);
}

Refusal key_make(Request *request, oncecache_key **key) {
    AUTO(string_clear) String serialized = STRING_EMPTY(serialized);
    char name[NAME_SIZE];

    if (!xla.proto_serialize(&request->computation->proto, &serialized))
        return REFUSAL_NO_KEY;
    Bytes module = string_bytes(&serialized);
    unit_name(module, name, sizeof name);
    if (oncecache_key_new(name, key) < 0)
        return REFUSAL_NO_KEY;

    TRY_CACHEABLE(unit_add(*key, module));
    TRY_CACHEABLE(options_add(*key, request));
    TRY_CACHEABLE(shapes_add(*key, request));
    TRY_CACHEABLE(flags_add(*key, request, unit_full_name(module)));
    TRY_CACHEABLE(variables_add(*key));
    TRY_CACHEABLE(platform_add(*key, request, module));
    settings_add(*key);
    oncecache_key_offer_ir(*key, hlo_attach, request);
    return oncecache_key_finish(*key) < 0 ? REFUSAL_NO_KEY : CACHEABLE;
}
