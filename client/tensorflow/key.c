/*
 * The key of a compile: the HLO (unit.c), XLA's flags (flags.c), the other arguments of the call,
 * and what XLA reads from the process. A step of liboncecache that fails makes the last one fail.
 */
#include <stdio.h>
#include <string.h>

#include "base/cleanup.h"
#include "client/tensorflow/request.h"

#define NAME_SIZE 128
/* A description is cut at 2,000 bytes. The batch, whose shape changes most often, comes first. */
#define SHAPES_DESCRIBED 40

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

/* All but the flags, which have a field of their own. */
static Refusal options_add(oncecache_key *key, const Request *request) {
    AUTO(string_clear) String text = STRING_EMPTY(text);

    if (!options_print(request->own_options, &text))
        return REFUSAL_NO_KEY;
    const char *flags = strstr(text.data, "\ndebug_options {\n");
    const char *after = flags ? strstr(flags, "\n}\n") : NULL;
    if (!after)
        return REFUSAL_NO_KEY;
    /* They have the result's shape, so in a field of their own each new shape would show twice. */
    oncecache_key_append(key, "unit", text.data, (size_t)(flags - text.data));
    oncecache_key_append(key, "unit", after, strlen(after));
    return CACHEABLE;
}

/* XLA splits loops between the threads of its pool. */
static void settings_add(oncecache_key *key, const Request *request) {
    const void *pool = xla.thread_pool(xla.backend(request->client));
    char text[128];

    snprintf(text, sizeof text, "usable %d, threads %d", xla.usable_cores(),
             pool ? xla.thread_count(pool) : 0);
    oncecache_key_add_text(key, "cores", text);
    snprintf(text, sizeof text, "op_determinism=%d, tensor_float_32=%d", xla.requires_determinism(),
             xla.allows_tensor_float());
    oncecache_key_add_text(key, "settings", text);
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
    settings_add(*key, request);
    oncecache_key_add_text(*key, "compiler", process.compiler);
    oncecache_key_add_text(*key, "target", process.target);
    oncecache_key_describe(*key, "target", process.target_description);
    oncecache_key_offer_ir(*key, hlo_attach, request);
    return oncecache_key_finish(*key) < 0 ? REFUSAL_NO_KEY : CACHEABLE;
}
