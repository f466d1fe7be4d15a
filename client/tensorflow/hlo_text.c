/*
 * HLO as text, for `run --verify` to compare and for `explain` to show. It has no names and no
 * source locations, since the key has neither: each call repeats the body of what it calls.
 */
#include <string.h>

#include "base/cleanup.h"
#include "client/tensorflow/request.h"

enum {
    PRINT_FULL_BODIES = 2
};

/* HloPrintOptions::Canonical(), with all constants and backend configs. */
static const HloPrintOptions canonical = {
    .subcomputation_mode = PRINT_FULL_BODIES,
    .large_constants = true,
    .backend_config = true,
    .sort_backend_config = true,
    .infeed_outfeed_config = true,
    .layouts = true,
    .result_shape = true,
    .operand_shape = true,
    .canonical_instruction_names = true,
    .ids = true,
    .extra_attributes = true,
    .parameter_number = true,
    .channel_id = true,
};

/* Keeps the header after the module's name, and the body of the entry computation. */
static void module_print(const HloModule *module, String *out) {
    xla.module_print(out, module, &canonical);

    const char *header = out->data + strcspn(out->data, ",\n");
    const char *entry = strstr(header, "\nENTRY ");
    const char *body = entry ? strchr(entry + 1, '\n') : NULL;
    if (!body)
        return;
    header += strspn(header, ", ");
    size_t header_size = strcspn(header, "\n"), body_size = strlen(body);
    memmove(out->data, header, header_size);
    memmove(out->data + header_size, body, body_size + 1);
    out->size = header_size + body_size;
}

void hlo_print(const LocalExecutable *executable, String *out) {
    module_print(executable->executable->module, out);
}

/* Leaves `out` empty if XLA cannot read the HLO by itself. */
static void input_print(const Request *request, String *out) {
    const Opaque *proto = &request->computation->proto;
    OpaqueOrError config;
    ModuleOrError module;

    xla.config_from_proto(&config, proto, request->flags, NULL);
    if (config.status == XLA_OK) {
        xla.module_from_proto(&module, proto, &config.value, NULL, true);
        if (module.status == XLA_OK) {
            module_print(module.value, out);
            xla.module_delete(module.value);
        }
        xla.status_destroy(&module.status);
        xla.config_destroy(&config.value);
    }
    xla.status_destroy(&config.status);
}

void hlo_attach(void *user, oncecache_draft *draft) {
    const Request *request = user;
    AUTO(string_clear) String text = STRING_EMPTY(text);

    input_print(request, &text);
    oncecache_draft_attach(draft, "hlo.txt", text.data, text.size);
    string_clear(&text);
    hlo_print(request->compiled, &text);
    oncecache_draft_attach(draft, "optimized_hlo.txt", text.data, text.size);
}
