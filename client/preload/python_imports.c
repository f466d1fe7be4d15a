/*
 * Notices a Python that imports a framework, and writes to the worker log whether the framework
 * will find its adapter. Python asks dlsym() for the first function of each extension module, so
 * that is where this runs, whatever flags Python was given and however the process later ends.
 *
 * The verdict is made at once, from sys.path and sys.modules. Waiting for the adapter to speak
 * would blame a process that is killed during the import, or that imports JAX and never uses it.
 * Python's state is only read, and no Python code runs.
 */
#include "client/preload/python.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "client/preload/nvrtc.h"
#include "client/preload/worker_log.h"

#pragma weak __errno_location
#pragma weak getenv
#pragma weak strstr
#pragma weak syscall

/* Looked up when they are needed, since a program may load libpython long after this library. */
#define PYTHON_FUNCTIONS(X)                                                                        \
    X(int, Py_IsInitialized, void)                                                                 \
    X(int, PyGILState_Check, void)                                                                 \
    X(void *, PyErr_Occurred, void)                                                                \
    X(void, PyErr_Clear, void)                                                                     \
    X(void, Py_DecRef, void *)                                                                     \
    X(void *, PySys_GetObject, const char *)                                                       \
    X(void *, PyImport_GetModuleDict, void)                                                        \
    X(void *, PyDict_GetItemString, void *, const char *)                                          \
    X(void *, PyList_AsTuple, void *)                                                              \
    X(void *, PyTuple_GetItem, void *, ssize_t)                                                    \
    X(const char *, PyUnicode_AsUTF8, void *)                                                      \
    X(void *, PyObject_GetAttrString, void *, const char *)                                        \
    X(int, PyObject_IsTrue, void *)

typedef struct Python {
#define FUNCTION_DECLARE(result, name, ...) result (*name)(__VA_ARGS__);
    PYTHON_FUNCTIONS(FUNCTION_DECLARE)
} Python;

/* False unless this thread may call Python now. */
static bool python_find(Python *python) {
    bool found = true;

#define FUNCTION_FIND(result, name, ...)                                                           \
    python->name = next_dlsym(RTLD_DEFAULT, #name);                                                \
    found &= python->name != NULL;
    PYTHON_FUNCTIONS(FUNCTION_FIND)
    return found && python->Py_IsInitialized() && python->PyGILState_Check() &&
           !python->PyErr_Occurred();
}

/* Copies what fits before `limit`, and returns the new end, where it puts a NUL. */
static char *text_append(char *end, const char *limit, const char *text) {
    while (*text && end < limit - 1)
        *end++ = *text++;
    *end = '\0';
    return end;
}

/* Whether a folder of sys.path has that file. True if that cannot be told. */
static bool path_has(const Python *python, const char *file) {
    void *list = python->PySys_GetObject("path"), *item;
    void *folders = list ? python->PyList_AsTuple(list) : NULL;
    char path[PATH_MAX], *limit = path + sizeof path;
    bool found = !folders;

    for (ssize_t i = 0; !found && (item = python->PyTuple_GetItem(folders, i)); i++) {
        const char *folder = python->PyUnicode_AsUTF8(item);
        python->PyErr_Clear();
        text_append(text_append(path, limit, folder && *folder ? folder : "."), limit, file);
        found = syscall(SYS_faccessat, AT_FDCWD, path, F_OK) == 0;
    }
    python->PyErr_Clear();
    python->Py_DecRef(folders);
    return found;
}

static bool flag_is_set(const Python *python, const char *name) {
    void *flags = python->PySys_GetObject("flags");
    void *value = flags ? python->PyObject_GetAttrString(flags, name) : NULL;
    bool is_set = value && python->PyObject_IsTrue(value) > 0;

    python->PyErr_Clear();
    python->Py_DecRef(value);
    return is_set;
}

static bool variable_is(const char *name, const char *value, bool if_unset) {
    const char *found = getenv(name);

    return found ? elf_name_equals(found, value) : if_unset;
}

/* Why the framework will not find its adapter, or NULL if it will. */
static const char *loss_find(const Python *python, Hook hook) {
    if (python->PyDict_GetItemString(python->PyImport_GetModuleDict(), "oncecache.adapters"))
        return NULL;
    if (!next_dlsym(RTLD_DEFAULT, "PyModule_AddObjectRef"))
        return CAUSE_OLD_PYTHON;

    /* The wheel's own metadata declares no entry point for Triton. */
    bool on_path = hook == HOOK_TRITON_ENTRY_POINT
                       ? path_has(python, "/oncecache_hooks-1.dist-info") ||
                             path_has(python, "/oncecache_hooks-1.egg-info")
                       : path_has(python, "/oncecache_hooks");
    if (on_path && hook == HOOK_TORCH_ENTRY_POINT)
        return variable_is("TORCH_DEVICE_BACKEND_AUTOLOAD", "1", true) ? NULL
                                                                       : CAUSE_TORCH_AUTOLOAD;
    if (on_path && hook == HOOK_TRITON_ENTRY_POINT)
        return variable_is("TRITON_BACKENDS_IN_TREE", "1", false) ? CAUSE_TRITON_IN_TREE : NULL;
    if (on_path && hook == HOOK_JAX_PLUGIN)
        return NULL;
    if (flag_is_set(python, "isolated"))
        return CAUSE_ISOLATED;
    if (flag_is_set(python, "ignore_environment"))
        return CAUSE_IGNORES_ENVIRONMENT;
    if (!on_path)
        return CAUSE_PATH;
    return flag_is_set(python, "no_site") ? CAUSE_NO_SITE : CAUSE_SITECUSTOMIZE;
}

static void link_read(const char *path, char *target, size_t capacity) {
    long size = syscall(SYS_readlinkat, AT_FDCWD, path, target, capacity - 1);

    target[MAX(size, 0)] = '\0';
}

/* -1 if there is none within reach. On another host, its path could lead to any file. */
static long log_open(void) {
    const char *value = getenv(WORKER_LOG_VARIABLE);
    const char *name = value ? strstr(value, ":" WORKER_LOG_PREFIX) : NULL;
    char path[64], target[128];

    if (!name || name - value >= (long)sizeof path)
        return -1;
    text_append(path, path + (name - value) + 1, value);
    link_read(path, target, sizeof target);
    return strstr(target, name)
               ? syscall(SYS_openat, AT_FDCWD, path, O_WRONLY | O_APPEND | O_CLOEXEC)
               : -1;
}

/* A write beyond the limit on file sizes would raise SIGXFSZ. */
static bool log_has_room(long log) {
    long size = syscall(SYS_lseek, log, 0L, SEEK_END);
    struct rlimit limit;

    return size >= 0 && syscall(SYS_prlimit64, 0, RLIMIT_FSIZE, NULL, &limit) == 0 &&
           (rlim_t)size + WORKER_RECORD_MAX <= MIN(limit.rlim_cur, WORKER_LOG_SIZE_MAX);
}

static void record_write(long log, const char *framework, const char *cause) {
    char record[WORKER_RECORD_MAX], pid[16], *end = record, *limit = record + sizeof record - 1;
    const char *job = getenv("ONCECACHE_JOB");

    link_read("/proc/self", pid, sizeof pid);
    const char *fields[] = {cause ? "lost" : "hooked", job, framework, cause, pid};
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        end = text_append(text_append(end, limit, fields[i] ? fields[i] : ""), limit, "\t");

    long fd = syscall(SYS_openat, AT_FDCWD, "/proc/self/cmdline", O_RDONLY | O_CLOEXEC);
    for (long size = syscall(SYS_read, fd, end, limit - end); size > 0; size--, end++)
        if ((unsigned char)*end < ' ')
            *end = ' ';
    syscall(SYS_close, fd);
    *end++ = '\n';
    syscall(SYS_write, log, record, end - record);
}

static void framework_notice(const Framework *framework, void *handle) {
    ElfObject module;
    Python python;

    if (!object_find(next_dlsym(handle, framework->function), &module) ||
        !strstr(module.path, framework->file) || !python_find(&python))
        return;
    long log = log_open();
    if (log < 0)
        return;
    if (log_has_room(log))
        record_write(log, framework->name, loss_find(&python, framework->hook));
    syscall(SYS_close, log);
}

void python_import_notice(void *handle, const char *name) {
    for (size_t i = 0; i < COUNT_OF(frameworks); i++)
        if (elf_name_equals(name, frameworks[i].function) && adapters_are_wanted()) {
            int saved = errno;
            framework_notice(&frameworks[i], handle);
            errno = saved;
        }
}
