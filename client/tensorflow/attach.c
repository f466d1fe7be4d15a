/*
 * The entry points, which the Python adapter calls. Attaching changes one pointer: the slot of
 * libtensorflow_cc's procedure linkage table through which it calls xla::LocalClient::Compile.
 *
 * TensorFlow's persistent cache could be served by a file system plugin instead. But that sees only
 * a 64-bit hash of the HLO, is not told of a failed compile, cannot move a compile's dumps, and
 * fails the job if an entry will not load.
 */
#include <dlfcn.h>
#include <link.h>
#include <string.h>

#include "client/preload/loaded_object.h"
#include "client/tensorflow/request.h"

/* As the adapter lists them. */
typedef struct Facts {
    /* The path of libtensorflow_cc, which must be loaded. */
    const char *library;
    const char *compiler, *processor, *processor_description, *nvrtc;
    /* Regular expressions for names. */
    const char *variables, *variables_left_out;
} Facts;

/* Returns NULL, or why nothing was changed. */
ONCECACHE_API const char *oncecache_tensorflow_attach(const Facts *facts);
ONCECACHE_API void oncecache_tensorflow_observe(Observer *observer);

/* NULL if there is none, or if the loader has made it read-only. */
static XlaCompile **slot_find(void *tensorflow) {
    struct link_map *map;

    if (dlinfo(tensorflow, RTLD_DI_LINKMAP, &map) != 0)
        return NULL;
    ElfObject object = {.base = map->l_addr, .dynamic = map->l_ld};
    if (elf_value(&object, DT_FLAGS) & DF_BIND_NOW || elf_value(&object, DT_FLAGS_1) & DF_1_NOW)
        return NULL;
    const ElfW(Sym) *symbols = elf_table(&object, DT_SYMTAB);
    const ElfW(Rela) *slots = elf_table(&object, DT_JMPREL);
    size_t count = elf_value(&object, DT_PLTRELSZ) / sizeof *slots;

    for (size_t i = 0; i < count; i++)
        if (object.base + symbols[ELF64_R_SYM(slots[i].r_info)].st_value == (uintptr_t)xla.compile)
            return elf_pointer(object.base + slots[i].r_offset);
    return NULL;
}

static bool process_start(const Facts *facts) {
    int syntax = REG_EXTENDED | REG_NOSUB;

    if (oncecache_client_new(&process.client) < 0 ||
        regcomp(&process.variables, facts->variables, syntax) != 0 ||
        regcomp(&process.variables_left_out, facts->variables_left_out, syntax) != 0)
        return false;
    oncecache_client_set_log(process.client, message_print, NULL);
    return (process.compiler = strdup(facts->compiler)) &&
           (process.processor = strdup(facts->processor)) &&
           (process.processor_description = strdup(facts->processor_description)) &&
           (process.nvrtc = strdup(facts->nvrtc)) &&
           (process.variables_at_import = variables_describe());
}

const char *oncecache_tensorflow_attach(const Facts *facts) {
    static XlaCompile **attached;

    if (attached)
        return NULL;
    void *tensorflow = dlopen(facts->library, RTLD_LAZY | RTLD_NOLOAD);
    if (!tensorflow)
        return "libtensorflow_cc is not loaded";
    if (!xla_bind(tensorflow))
        return "libtensorflow_cc lacks a function that the official release has";
    XlaCompile **slot = slot_find(tensorflow);
    if (!slot)
        return "libtensorflow_cc is linked differently from the official release";
    if (!process_start(facts))
        return "cannot create the cache's client";
    __atomic_store_n(slot, compile_or_load, __ATOMIC_RELEASE);
    attached = slot;
    return NULL;
}

void oncecache_tensorflow_observe(Observer *observer) {
    process.observer = observer;
}
