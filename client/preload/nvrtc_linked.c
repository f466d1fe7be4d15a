/*
 * Wraps NVRTC for callers that are linked with it, by exporting its functions under its own symbol
 * versions. They are not the default versions, so only a reference that names one is bound to
 * them: dlsym() and weak references still find nothing in a process that has no NVRTC.
 *
 * Each call goes where the loader would have bound it. Copies that auditwheel has renamed share one
 * symbol version, so there may be several NVRTCs to choose from.
 */
#include "client/preload/nvrtc.h"

typedef struct Search {
    const char *version;
    const void *caller;
    const void *global; /* the function in the global scope, or NULL */
    const char *soname; /* of the NVRTC that the caller is linked with */
    bool caller_seen, global_wins;
    ElfObject found;
} Search;

static bool object_has_version(const ElfObject *object, const char *version) {
    return elf_name_equals(elf_first_version(object), version);
}

/*
 * Objects come in the order of loading. A global NVRTC wins unless it came after a library that
 * had bound its own. A call through a pointer may come from an object that is linked with no NVRTC,
 * and then the first that is linked with one stands for it.
 */
static int caller_try(struct dl_phdr_info *info, size_t size, void *context) {
    Search *search = context;
    ElfObject object = object_from_info(info);
    const char *soname = elf_version_source(&object, search->version);
    bool is_caller = soname && elf_segment_at(&object, PT_LOAD, search->caller);

    (void)size;
    if (is_caller || (soname && !search->soname))
        search->soname = soname;
    search->caller_seen |= is_caller && *object.path;
    if (!search->caller_seen && elf_segment_at(&object, PT_LOAD, search->global))
        search->global_wins = object_has_version(&object, search->version);
    return 0;
}

static int nvrtc_try(struct dl_phdr_info *info, size_t size, void *context) {
    Search *search = context;
    ElfObject object = object_from_info(info);

    (void)size;
    if (!object_has_version(&object, search->version))
        return 0;
    bool chosen = search->global_wins
                      ? elf_segment_at(&object, PT_LOAD, search->global) != NULL
                      : search->soname && elf_name_equals(elf_soname(&object), search->soname);
    if (chosen || !search->found.dynamic)
        search->found = object;
    return chosen;
}

static int linked_call(const char *version, NvrtcFunction function, void *const arguments[6],
                       const void *caller) {
    const char *name = nvrtc_function_name(function);
    NvrtcEntry *global = next_dlsym(RTLD_NEXT, name);
    ElfObject owner;

    if (!global && dlerror)
        (void)dlerror();
    if (object_find(global, &owner) && !object_is_nvrtc(&owner))
        return nvrtc_entry_call(global, arguments);

    /* The program says more than the return address, which a tail call hides. */
    void *const *pointer = arguments[0];
    const void *program = function == NVRTC_DestroyProgram && pointer ? *pointer : pointer;
    const Nvrtc *nvrtc = function == NVRTC_CreateProgram ? NULL : nvrtc_of_program(program);
    if (nvrtc)
        return nvrtc_call(nvrtc, function, arguments);

    Search search = {version, caller, global};
    dl_iterate_phdr(caller_try, &search);
    dl_iterate_phdr(nvrtc_try, &search);
    nvrtc = search.found.dynamic ? nvrtc_get(&search.found) : NULL;
    if (dlerror)
        (void)dlerror();
    return nvrtc ? nvrtc_call(nvrtc, function, arguments)
                 : nvrtc_entry_call(elf_symbol(&search.found, name), arguments);
}

/* nvrtc.map hides the names that start with "linked_". */
#define EXPORT_AS(name, symbol, version)                                                           \
    __attribute__((visibility("default"))) int symbol(NVRTC_PARAMETERS);                           \
    int symbol(NVRTC_PARAMETERS) {                                                                 \
        return linked_call(version, NVRTC_##name, NVRTC_ARGUMENTS, __builtin_return_address(0));   \
    }                                                                                              \
    __asm__(".symver " #symbol ", nvrtc" #name "@" version);

#define EXPORT_TAGGED(name, tag, version) EXPORT_AS(name, linked_##name##_##tag, version)
#define EXPORT_WITH(...) EXPORT_TAGGED(__VA_ARGS__)
#define UNPACK(...) __VA_ARGS__
#define EXPORT(name, pair) EXPORT_WITH(name, UNPACK pair)
#define VERSION_EXPORT(tag, version) NVRTC_FUNCTIONS(EXPORT, (tag, version))
NVRTC_VERSIONS(VERSION_EXPORT)
