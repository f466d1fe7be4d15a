/* oncecache key: the library's key builder, for scripts. */
#include <stdio.h>
#include <string.h>

#include "client/cli/format/json.h"
#include "client/common/command.h"

enum {
    UNIT,
    COMPILER,
    TARGET,
    FIELD
};

static int key(Invocation *invocation) {
    AUTO(oncecache_key_free) oncecache_key *built = NULL;
    const Values *fields = &invocation->options[FIELD];
    const char *unit = option_value(invocation, UNIT);

    TRY(oncecache_key_new(NULL, &built));
    TRY(oncecache_key_add_text(built, "compiler", option_value(invocation, COMPILER)));
    TRY(oncecache_key_add_text(built, "target", option_value(invocation, TARGET)));
    for (size_t i = 0; i < fields->count; i++) {
        AUTO(free) char *name = NULL;
        const char *value;
        TRY(assignment_split("field", fields->items[i], &name, &value));
        TRY(oncecache_key_add_text(built, name, value));
    }
    TRY(oncecache_key_add_file(built, "unit", strcmp(unit, "-") == 0 ? "/dev/stdin" : unit));
    TRY(oncecache_key_finish(built));
    if (invocation->json)
        return json_print_whole(
            json_pack("{ss so}", "key", built->hex, "fields", json_from_fields(&built->message)));
    puts(built->hex);
    return EXIT_DONE;
}

const Command key_command = {
    .name = "key",
    .operands = "",
    .summary = "Print the key of a compilation",
    .details = "Give everything that changes the compiler's output. If something is left out of\n"
               "the key, the cache can serve a wrong executable. This needs no daemon.",
    .example = "oncecache key --unit k.ptx --compiler \"$(ptxas --version)\" --target sm_90",
    .options =
        {
            [UNIT] = {"unit", 0, OPTION_REQUIRED, "FILE", "what is compiled; - is standard input"},
            [COMPILER] = {"compiler", 0, OPTION_REQUIRED, "TEXT", "the compiler's exact build"},
            [TARGET] = {"target", 0, OPTION_REQUIRED, "TEXT", "the architecture and its features"},
            [FIELD] = {"field", 0, OPTION_REPEATED, "NAME=VALUE", "anything else, such as flags"},
        },
    .prints_data = true,
    .run = key,
};
