/*
 * Puts the adapters' folders back into PYTHONPATH when a Python starts without them, as after
 * `PYTHONPATH=src python` or in a worker of Ray's. They go where `run` puts them, so the user's
 * modules and sitecustomize still win. A Python that was told to ignore the variable still does.
 *
 * Only an interpreter of 3.10 or later that runs under its own name is touched. A program that
 * embeds Python is not.
 */
#include "client/preload/python.h"

#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "base/switches.h"
#include "client/preload/loaded_object.h"
#include "client/preload/preload.h"

#pragma weak environ
#pragma weak free
#pragma weak getauxval
#pragma weak getenv
#pragma weak malloc
#pragma weak setenv
#pragma weak stpcpy
#pragma weak strchr
#pragma weak strlen
#pragma weak strrchr

/* Never called. The loader binds it only in a process that has Python 3.10 or later. */
extern void python_3_10(void) __asm__("PyModule_AddObjectRef")
    __attribute__((weak, visibility("default")));

bool adapters_are_wanted(void) {
    const char *job = getenv("ONCECACHE_JOB");

    return ((job && *job) || switch_is_on(getenv(INSTALLED_VARIABLE))) &&
           preload_is_on(getenv(INTERCEPT_VARIABLE), getenv(DISABLE_VARIABLE)) &&
           !getauxval(AT_SECURE);
}

/* Whether an item of the list is `folder` followed by `rest`. */
static bool path_list_has(const char *list, const char *folder, const char *rest) {
    for (const char *item = list; item; item = strchr(item, ':'), item += item != NULL) {
        if (!elf_name_starts(item, folder) || !elf_name_starts(item + strlen(folder), rest))
            continue;
        char next = item[strlen(folder) + strlen(rest)];
        if (next == ':' || next == '\0')
            return true;
    }
    return false;
}

static char *path_list_append(const char *list, char *end, const char *item) {
    return *item ? stpcpy(end > list ? stpcpy(end, ":") : end, item) : end;
}

__attribute__((constructor)) static void python_path_restore(int argc, char **argv) {
    if (!python_3_10 || argc < 1 || !environ)
        return;
    const char *slash = strrchr(argv[0], '/'), *folder = getenv(PYTHON_FOLDER_VARIABLE);
    if (!elf_name_starts(slash ? slash + 1 : argv[0], "python") || !folder || *folder != '/' ||
        !adapters_are_wanted())
        return;

    const char *own = getenv("PYTHONPATH");
    own = own ? own : "";
    bool has_startup = path_list_has(own, folder, PYTHON_STARTUP_FOLDER),
         has_package = path_list_has(own, folder, "");
    if (has_startup && has_package)
        return;
    char *list = malloc(2 * strlen(folder) + strlen(own) + sizeof PYTHON_STARTUP_FOLDER "::");
    if (!list)
        return;
    char *end = has_startup ? list : stpcpy(stpcpy(list, folder), PYTHON_STARTUP_FOLDER);
    end = path_list_append(list, end, own);
    path_list_append(list, end, has_package ? "" : folder);
    setenv("PYTHONPATH", list, 1);
    free(list);
}
