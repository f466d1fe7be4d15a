#include "client/common/preload_variable.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>

#include "base/files.h"
#include "base/text.h"
#include "client/common/autostart.h"
#include "client/common/child.h"
#include "client/preload/preload.h"

/* ld.so splits LD_PRELOAD at these, and has no way to quote them. */
#define SEPARATORS " :"

bool preload_is_wanted(void) {
    return !switch_is_turned_off(getenv(INTERCEPT_VARIABLE));
}

Status preload_remove(void) {
    const char *old = getenv("LD_PRELOAD");

    if (!old || !strstr(old, PRELOAD_NAME))
        return ONCECACHE_OK;
    AUTO(free) char *list = strdup(old);
    if (!list)
        return error_no_memory();
    for (char *start; (start = strstr(list, PRELOAD_NAME));) {
        const char *end = start + strcspn(start, SEPARATORS);
        while (start > list && !strchr(SEPARATORS, start[-1]))
            start--;
        /* One separator goes with it. */
        if (start > list)
            start--;
        else if (*end)
            end++;
        memmove(start, end, strlen(end) + 1);
    }
    if (*list)
        return variable_set("LD_PRELOAD", list);
    unsetenv("LD_PRELOAD");
    return ONCECACHE_OK;
}

Status preload_find(char path[PATH_MAX]) {
    char folder[PATH_MAX];

    TRY(installed_path(folder, PRELOAD_FOLDER_FROM_BIN));
    if (strpbrk(folder, SEPARATORS "$"))
        return error_set(ONCECACHE_E_SYSTEM, "LD_PRELOAD cannot name %s, which has a space, : or $",
                         folder);
    /* gVisor does not tell a process its platform, and runs no 32-bit programs. */
    TRY(path_format(path, "%s/" PRELOAD_DETOUR "/%s" PRELOAD_NAME, folder,
                    getauxval(AT_PLATFORM) ? "$PLATFORM/" : ""));

    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return error_set(ONCECACHE_E_SYSTEM, "cannot load %s", dlerror());
    dlclose(library);
    return ONCECACHE_OK;
}

Status preload_add(void) {
    AUTO(free) char *list = NULL;
    const char *libraries = getenv("LD_LIBRARY_PATH");
    char path[PATH_MAX];

    TRY(preload_remove());
    TRY(preload_find(path));
    unsetenv(SAVED_PREFIX "LD_LIBRARY_PATH");
    if (text_is_set(libraries))
        TRY(variable_set(SAVED_PREFIX "LD_LIBRARY_PATH", libraries));

    const char *own = getenv("LD_PRELOAD");
    if (asprintf(&list, "%s%s%s", own ? own : "", text_is_set(own) ? ":" : "", path) < 0) {
        list = NULL;
        return error_no_memory();
    }
    return variable_set("LD_PRELOAD", list);
}
