/*
 * XLA's flags: those that go into the key, and those that ask for dumps. They are read from the
 * options of the compile, as protobuf text with one line for each, and not from XLA_FLAGS, which
 * may have changed since XLA parsed it.
 */
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/cleanup.h"
#include "base/macros.h"
#include "client/tensorflow/request.h"

/* From xla/xla.proto. */
#define FLAGS_DUMP_TO 109

/* These name locations, and do not change what is compiled. */
static const char *const locations[] = {"xla_dump_to", "xla_gpu_cuda_data_dir", NULL};

/* Snapshots are written while the program runs, to the folder of the worker that compiled it. */
static const char *const unmovable[] = {
    "xla_dump_hlo_snapshots: true\n",
    "xla_dump_hlo_unoptimized_snapshots: true\n",
    "xla_dump_hlo_as_url: true\n",
    NULL,
};

/* All of these are needed: any one alone leaves some dump on, or moves it to the console. */
static const char silence[] =
    "xla_dump_to: '' xla_enable_dumping: false xla_dump_hlo_module_re: '$no module' "
    "xla_dump_hlo_pass_re: '' xla_dump_emitter_re: '' xla_dump_hlo_as_text: false "
    "xla_dump_hlo_as_proto: false xla_dump_hlo_as_dot: false xla_dump_hlo_as_html: false "
    "xla_dump_fusion_visualization: false";

/* Empty for a line inside a flag that is a map. */
static Bytes line_name(Bytes line) {
    return (Bytes){line.data, strcspn(line.data, ": \n")};
}

/* As XLA_FLAGS would have it. */
static void line_describe(FILE *out, Bytes line) {
    Bytes name = line_name(line);

    if (name.size > 0 && line.data[name.size] == ':')
        fprintf(out, "%s%.*s=%.*s", ftell(out) > 0 ? ", " : "", (int)name.size, name.data,
                (int)(line.size - name.size - 3), line.data + name.size + 2);
}

static bool defaults_print(String *out) {
    Opaque defaults;

    xla.default_flags(&defaults);
    bool printed = xla.proto_print(&defaults, out);
    xla.flags_destroy(&defaults);
    return printed;
}

/* Each is a list of the flags that differ from their defaults, for free(). */
typedef struct Changes {
    char *compiling, *dumping;
} Changes;

static void changes_clear_cleanup(Changes *changes) {
    free(changes->compiling);
    free(changes->dumping);
}

static Refusal line_check(Bytes line) {
    static const char *const inputs[] = {"_dir", "_file", "_filename", "_path", "_from"};
    Bytes name = line_name(line);
    bool has_text = bytes_end_with(line, "\"\n") && !bytes_end_with(line, " \"\"\n");

    if (bytes_are_among(line, unmovable) ||
        (has_text && bytes_contain(name, "dump") && bytes_end_with(name, "_to")))
        return REFUSAL_UNMOVABLE_DUMPS;
    /* XLA reads some of these files once, and others at each compile. That includes its caches,
     * with which a job can fix the choices of autotuning, and so its numbers. */
    for (size_t i = 0; i < COUNT_OF(inputs); i++)
        if (has_text && bytes_end_with(name, inputs[i]))
            return REFUSAL_FLAG_INPUT;
    return bytes_are(line, "xla_hlo_profile: true\n") ? REFUSAL_DEBUG_FLAG : CACHEABLE;
}

static Refusal lines_add(oncecache_key *key, Bytes text, Bytes defaults, Changes *changes) {
    size_t compiling_size, dumping_size;
    AUTO(fclose) FILE *compiling = open_memstream(&changes->compiling, &compiling_size);
    AUTO(fclose) FILE *dumping = open_memstream(&changes->dumping, &dumping_size);

    if (!compiling || !dumping)
        return REFUSAL_NO_KEY;
    for (Bytes line; (line = line_take(&text)).size > 0;) {
        bool dumps = bytes_contain(line_name(line), "dump");
        if (bytes_are_among(line_name(line), locations))
            continue;
        TRY_CACHEABLE(line_check(line));
        if (!dumps)
            oncecache_key_append(key, "flags", line.data, line.size);
        if (!memmem(defaults.data, defaults.size, line.data, line.size))
            line_describe(dumps ? dumping : compiling, line);
    }
    return CACHEABLE;
}

/* --xla_fuel stops a pass after so many steps in the whole process, and is not in the options. */
static bool fuel_is_limited(void) {
    const char *flags = getenv("XLA_FLAGS");
    AUTO(free) char *content = NULL;
    size_t capacity = 0;

    if (!flags)
        return false;
    /* The variable holds flags, or names a file of them. */
    AUTO(fclose) FILE *file = flags[strspn(flags, " \t\r\n")] == '-' ? NULL : fopen(flags, "re");
    if (file && getdelim(&content, &capacity, '\0', file) > 0)
        flags = content;
    return strstr(flags, "xla_fuel") != NULL;
}

/* XLA reads the others as the console, a test runner's folder, or a remote file system. */
static bool folder_is_local(const char *folder) {
    return strcmp(folder, "-") != 0 && strcasecmp(folder, "sponge") != 0 &&
           strcasecmp(folder, "test_undeclared_outputs_dir") != 0 && !strstr(folder, "://");
}

char *flag_text(const Request *request, uint64_t number) {
    AUTO(string_clear) String flags = STRING_EMPTY(flags);

    if (!xla.proto_serialize(request->flags, &flags))
        return NULL;
    Bytes value = wire_find(string_bytes(&flags), number);
    return strndup(value.data, value.size);
}

static Refusal dumps_add(oncecache_key *key, Request *request, const char *changes, Bytes name) {
    AUTO(free) char *folder = flag_text(request, FLAGS_DUMP_TO);
    AUTO(free) char *what = NULL;

    if (!folder)
        return REFUSAL_NO_KEY;
    /* Without a folder, most dump flags print on the console. */
    if (!*folder)
        return *changes ? REFUSAL_UNMOVABLE_DUMPS : CACHEABLE;

    /* The unit has no name, but with this flag the name decides whether anything is dumped. */
    int name_size = strstr(changes, "xla_dump_hlo_module_re=") ? (int)name.size : 0;
    if (asprintf(&what, "xla_dump_to%s%s%s%.*s", *changes ? ", " : "", changes,
                 name_size ? ", for " : "", name_size, name.data) < 0)
        return REFUSAL_NO_KEY;
    if (!folder_is_local(folder))
        return REFUSAL_UNMOVABLE_DUMPS;
    oncecache_key_add_dump(key, DUMP_LABEL, what, folder);
    request->asks_for_dumps = true;
    return CACHEABLE;
}

Refusal flags_add(oncecache_key *key, Request *request, Bytes module_name) {
    AUTO(string_clear) String text = STRING_EMPTY(text);
    AUTO(string_clear) String defaults = STRING_EMPTY(defaults);
    AUTO(changes_clear) Changes changes = {0};

    if (fuel_is_limited())
        return REFUSAL_DEBUG_FLAG;
    if (!xla.proto_print(request->flags, &text) || !defaults_print(&defaults))
        return REFUSAL_NO_KEY;
    TRY_CACHEABLE(lines_add(key, string_bytes(&text), string_bytes(&defaults), &changes));
    if (!changes.compiling || !changes.dumping)
        return REFUSAL_NO_KEY;
    request->is_autotuned = request->on_gpu && !strstr(text.data, "\nxla_gpu_autotune_level: 0\n");
    oncecache_key_describe(key, "flags", changes.compiling);
    return dumps_add(key, request, changes.dumping, module_name);
}

void dumps_redirect(Opaque *flags, const char *folder) {
    /* Each byte becomes an octal escape. */
    AUTO(free) char *text = folder ? malloc(4 * strlen(folder) + sizeof "xla_dump_to: ''") : NULL;

    if (!text) {
        xla.proto_merge_text(strlen(silence), silence, flags);
        return;
    }
    char *end = stpcpy(text, "xla_dump_to: '");
    for (; *folder; folder++)
        end += sprintf(end, "\\%03o", (unsigned char)*folder);
    end = stpcpy(end, "'");
    xla.proto_merge_text((size_t)(end - text), text, flags);
}
