#include "client/nvrtc/library.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <string.h>

#include "base/cleanup.h"
#include "client/cc/util/strlist.h"
#include "client/nvrtc/imports.h"
#include "client/nvrtc/refusal.h"
#include "client/nvrtc/trace.h"

#define VERSION(major, minor) ((major)*100 + (minor))
/* trace.c relies on what was seen of these versions: their variables, and their use of ctime(). */
#define VERSION_NEWEST VERSION(13, 5)
#define VERSION_WITH_DRIVER_CACHE VERSION(12, 9)

/* It has the program headers and the build id. */
#define HEAD_SIZE 4096

static _Atomic(Library *) libraries;

/* The file may have been replaced since it was loaded, by an upgrade. */
static Status object_digest(oncecache_client *client, const char *path, uintptr_t base,
                            uint8_t digest[ONCECACHE_KEY_SIZE]) {
    AUTO(close) int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    char head[HEAD_SIZE];

    if (fd < 0 || pread(fd, head, sizeof head, 0) != sizeof head ||
        memcmp(head, elf_pointer(base), sizeof head) != 0)
        return error_set(ONCECACHE_E_INVALID, "%s is not the file that was loaded", path);
    return oncecache_file_digest(client, fd, path, digest);
}

/*
 * NVRTC looks for its builtins by itself, at its first compile. This one ends at the bad option,
 * in about a millisecond.
 */
static void builtins_load(const Nvrtc *nvrtc) {
    const char *options[] = {"-D__TIME__=1"};
    void *program = NULL;

    if (nvrtc_entry_call(nvrtc->real[NVRTC_CreateProgram], (void *[6]){&program, ""}) != 0)
        return;
    untraced_call(nvrtc->real[NVRTC_CompileProgram], (void *[6]){program, elf_pointer(1), options});
    nvrtc_entry_call(nvrtc->real[NVRTC_DestroyProgram], (void *[6]){&program});
}

static Status builtins_digest(oncecache_client *client, const char *name,
                              uint8_t digest[ONCECACHE_KEY_SIZE]) {
    /* Like NVRTC, this gets the first library of that name that was loaded. It stays open. */
    void *builtins = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
    const struct link_map *map;

    if (!builtins || dlinfo(builtins, RTLD_DI_LINKMAP, &map) != 0) {
        (void)dlerror();
        return error_set(ONCECACHE_E_INVALID, "NVRTC has not loaded %s", name);
    }
    return object_digest(client, map->l_name, map->l_addr, digest);
}

static Status library_prepare(oncecache_client *client, const Nvrtc *nvrtc, Library *library) {
    const ElfObject *object = &nvrtc->object;
    const char *variant = strstr(elf_first_version(object), ".alt.") ? ".alt" : "";
    char builtins[64];
    int major = 0, minor = 0;

    TRY(symbols_check(object));
    if (nvrtc_entry_call(elf_symbol(object, "nvrtcVersion"), (void *[6]){&major, &minor}) != 0 ||
        VERSION(major, minor) > VERSION_NEWEST)
        return error_set(ONCECACHE_E_INVALID, "NVRTC %d.%d is newer than this oncecache supports",
                         major, minor);
    snprintf(library->description, sizeof library->description, "nvrtc %d.%d%s", major, minor,
             variant);
    snprintf(builtins, sizeof builtins, "libnvrtc-builtins%s.so.%d.%d", variant, major, minor);
    library->uses_driver_cache = VERSION(major, minor) >= VERSION_WITH_DRIVER_CACHE;

    TRY(object_digest(client, object->path, object->base, library->digests[0]));
    TRY(imports_redirect(object));
    builtins_load(nvrtc);
    return builtins_digest(client, builtins, library->digests[1]);
}

/* With no lock, as hashing takes long. Threads that race each add an equal record. */
Status library_get(oncecache_client *client, const Nvrtc *nvrtc, const Library **library) {
    Library *found = libraries;

    while (found && found->dynamic != nvrtc->object.dynamic)
        found = found->next;
    if (!found) {
        if (!(found = calloc(1, sizeof *found)))
            return error_no_memory();
        found->dynamic = nvrtc->object.dynamic;
        failure_keep(&found->failure, library_prepare(client, nvrtc, found));
        found->next = libraries;
        while (!atomic_compare_exchange_weak(&libraries, &found->next, found))
            ;
    }
    *library = found;
    if (found->failure.status < 0)
        return error_uncacheable(REFUSED_UNKNOWN_LIBRARY, "%s", found->failure.message);
    return ONCECACHE_OK;
}
