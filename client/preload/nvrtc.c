/*
 * Wraps NVRTC's functions, and hands each call to the NVRTC cache (client/nvrtc/), which is loaded
 * at the first call. If it cannot be loaded, the call goes to NVRTC.
 *
 * Callers get a wrapper from dlsym() (dlsym.c) or from the loader (nvrtc_linked.c). A process
 * may hold several NVRTCs, so each gets a slot, and each slot has its own wrappers.
 *
 * There is no lock here, so a fork cannot leave one held. Threads that race may give one NVRTC two
 * slots, or both load the cache, and either is harmless.
 */
#include "client/preload/nvrtc.h"

#include <limits.h>
#include <stdlib.h>

#include "base/macros.h"
#include "client/preload/preload.h"

#pragma weak getenv

#define SLOTS(X) X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7)
#define SLOT_COUNT 8
#define PROGRAMS_MAX 1024

#define STRING_OF(text) #text
#define STRING(macro) STRING_OF(macro)

static Nvrtc slots[SLOT_COUNT];
static atomic_bool slot_is_ready[SLOT_COUNT];
static atomic_uint slots_taken;
static atomic_bool bypassed;

static struct {
    _Atomic(const void *) program;
    _Atomic(const Nvrtc *) nvrtc;
} programs[PROGRAMS_MAX];

ElfObject object_make(uintptr_t base, const char *path, const ElfW(Phdr) * segments, size_t count) {
    ElfObject object = {base, NULL, path, segments, count};

    for (size_t i = 0; i < object.segment_count; i++)
        if (object.segments[i].p_type == PT_DYNAMIC)
            object.dynamic = elf_pointer(object.base + object.segments[i].p_vaddr);
    return object;
}

ElfObject object_from_info(const struct dl_phdr_info *info) {
    return object_make(info->dlpi_addr, info->dlpi_name, info->dlpi_phdr, info->dlpi_phnum);
}

typedef struct ObjectSearch {
    const void *address;
    ElfObject *object;
} ObjectSearch;

static int object_try(struct dl_phdr_info *info, size_t size, void *context) {
    const ObjectSearch *search = context;

    (void)size;
    *search->object = object_from_info(info);
    return elf_segment_at(search->object, PT_LOAD, search->address) != NULL;
}

bool object_find(const void *address, ElfObject *object) {
    return address && dl_iterate_phdr(object_try, &(ObjectSearch){address, object});
}

bool object_is_nvrtc(const ElfObject *object) {
    return elf_name_starts(elf_first_version(object), "libnvrtc.");
}

static bool object_is_wrapped(const ElfObject *object) {
#define VERSION_TRY(tag, version) || elf_name_equals(elf_first_version(object), version)
    return false NVRTC_VERSIONS(VERSION_TRY);
}

/* Whether a library other than NVRTC, such as a tracer, offers one of its functions to all. */
static bool function_is_interposed(NvrtcFunction function) {
    ElfObject owner;

    return object_find(next_dlsym(RTLD_DEFAULT, nvrtc_function_name(function)), &owner) &&
           !object_is_nvrtc(&owner);
}

const Nvrtc *nvrtc_get(const ElfObject *object) {
    for (size_t i = 0; i < SLOT_COUNT; i++)
        if (slot_is_ready[i] && slots[i].object.dynamic == object->dynamic)
            return &slots[i];

    if (!object_is_wrapped(object))
        return NULL;
    bool is_wanted = preload_is_on(getenv(INTERCEPT_VARIABLE), getenv(DISABLE_VARIABLE)) &&
                     dlopen && dlopen(object->path, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
    unsigned slot = is_wanted && slots_taken < SLOT_COUNT ? slots_taken++ : SLOT_COUNT;
    if (slot >= SLOT_COUNT) {
        /* The caller gets NVRTC's own function, while another may yet get a wrapper. */
        bypassed = true;
        return NULL;
    }
    slots[slot].object = *object;
    slots[slot].bypassed = &bypassed;
    for (NvrtcFunction function = 0; function < NVRTC_COUNT; function++) {
        slots[slot].real[function] = elf_symbol(object, nvrtc_function_name(function));
        if (function_is_interposed(function))
            bypassed = true;
    }
    slot_is_ready[slot] = true;
    return &slots[slot];
}

const Nvrtc *nvrtc_of_program(const void *program) {
    for (size_t i = 0; program && i < PROGRAMS_MAX; i++)
        if (programs[i].program == program)
            return programs[i].nvrtc;
    return NULL;
}

/* Puts `program` in place of `former`. NULL stands for a free place. */
static void program_replace(const void *former, const void *program, const Nvrtc *nvrtc) {
    for (size_t i = 0; i < PROGRAMS_MAX; i++) {
        const void *expected = former;
        if (programs[i].program == former &&
            atomic_compare_exchange_strong(&programs[i].program, &expected, program)) {
            if (program)
                programs[i].nvrtc = nvrtc;
            return;
        }
    }
}

/* The cache is beside preload/, and this library is in that folder or in one below it. */
static void *cache_open(void) {
    static const char name[] = "/" NVRTC_CACHE_NAME;
    char path[PATH_MAX];
    ElfObject self;
    size_t end = 0;

    if (!object_find(slots, &self))
        return NULL;
    for (size_t i = 0; self.path[i] && i < sizeof path - sizeof name; i++) {
        path[i] = self.path[i];
        end = elf_name_starts(self.path + i, "/preload/") ? i : end;
    }
    for (size_t i = 0; i < sizeof name; i++)
        path[end + i] = name[i];
    return end > 0 ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : NULL;
}

static int uncached_call(const Nvrtc *nvrtc, NvrtcFunction function, void *const arguments[6]) {
    return nvrtc_entry_call(nvrtc->real[function], arguments);
}

static NvrtcCacheEntry *cache_get(void) {
    static _Atomic(NvrtcCacheEntry *) chosen;
    NvrtcCacheEntry *none = NULL;

    if (!chosen) {
        void *cache = cache_open();
        NvrtcCacheEntry *entry = cache ? next_dlsym(cache, STRING(NVRTC_CACHE_ENTRY)) : NULL;
        (void)dlerror();
        atomic_compare_exchange_strong(&chosen, &none, entry ? entry : uncached_call);
    }
    return chosen;
}

int nvrtc_call(const Nvrtc *nvrtc, NvrtcFunction function, void *const arguments[6]) {
    void *const *program = arguments[0];

    if (function == NVRTC_DestroyProgram && program && *program)
        program_replace(*program, NULL, NULL);
    int result = cache_get()(nvrtc, function, arguments);
    if (function == NVRTC_CreateProgram && result == NVRTC_SUCCESS && program)
        program_replace(NULL, *program, nvrtc);
    return result;
}

#define WRAPPER_DEFINE(name, slot)                                                                 \
    static int name##_in_##slot(NVRTC_PARAMETERS) {                                                \
        return nvrtc_call(&slots[slot], NVRTC_##name, NVRTC_ARGUMENTS);                            \
    }
#define SLOT_DEFINE(slot) NVRTC_FUNCTIONS(WRAPPER_DEFINE, slot)
SLOTS(SLOT_DEFINE)

/* A switch, as every process would have to relocate a table. */
static NvrtcEntry *wrapper_of(const Nvrtc *nvrtc, NvrtcFunction function) {
#define WRAPPER_CASE(name, slot)                                                                   \
    case (slot)*NVRTC_COUNT + NVRTC_##name:                                                        \
        return name##_in_##slot;
#define SLOT_CASES(slot) NVRTC_FUNCTIONS(WRAPPER_CASE, slot)
    switch ((nvrtc - slots) * NVRTC_COUNT + function) {
        SLOTS(SLOT_CASES)
    default:
        return NULL;
    }
}

/* For its caller, RTLD_DEFAULT also covers the libraries that the caller is linked with. */
static void *caller_dlsym(const void *caller, const char *name) {
    ElfObject object;
    void *handle = object_find(caller, &object) && *object.path
                       ? dlopen(object.path, RTLD_LAZY | RTLD_NOLOAD)
                       : NULL;
    void *found = handle ? next_dlsym(handle, name) : NULL;

    if (handle)
        dlclose(handle);
    return found;
}

void *nvrtc_wrapper_find(void *handle, const char *name, const void *caller) {
    NvrtcFunction function = 0;
    ElfObject owner;

    while (function < NVRTC_COUNT && !elf_name_equals(name, nvrtc_function_name(function)))
        function++;
    if (function == NVRTC_COUNT || !dlopen)
        return NULL;
    if (handle == RTLD_NEXT) {
        bypassed = true;
        return NULL;
    }

    void *found = next_dlsym(handle, name);
    if (!found && handle == RTLD_DEFAULT)
        found = caller_dlsym(caller, name);
    const Nvrtc *nvrtc = object_find(found, &owner) ? nvrtc_get(&owner) : NULL;
    if (!nvrtc || nvrtc->real[function] != found)
        return NULL;
    /* A dlsym() that succeeds leaves no error. */
    (void)dlerror();
    return wrapper_of(nvrtc, function);
}
