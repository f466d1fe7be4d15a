#include "client/nvrtc/trace.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/syscall.h>

#include "base/files.h"
#include "client/nvrtc/lock.h"
#include "client/nvrtc/refusal.h"
#include "proto/digest.h"

/* NVRTC reads these when it is loaded, or may have read them before it was hooked. */
#define EARLY_VARIABLES                                                                            \
    STRLIST("LLVM_OVERRIDE_PRODUCER", "NV_NVVM_VERSION", "NVRTCWIZ", "NVRTC_APPEND_FLAGS",         \
            "EDG_BASE", "EDG_MODULES_PATH", "NVVM_IR_VER_CHK", "DUMP_KNOBS_TO_FILE")
/* PWD is in the key where it matters, and MAKEFLAGS only limits threads. */
#define HARMLESS_VARIABLES "PWD MAKEFLAGS CUDA_CACHE_DISABLE"

#if defined(__x86_64__)
#define GLIBC_FIRST_VERSION "GLIBC_2.2.5"
#else
#define GLIBC_FIRST_VERSION "GLIBC_2.17"
#endif

/* clang-format off */
#define RECORDED(X) X(fopen) X(fopen64) X(open) X(access) X(__xstat) X(getenv) X(ctime) X(syscall) \
    X(getpid)
#define HIDDEN(X) X(__lxstat) X(chdir) X(chmod) X(dladdr) X(execv) X(execve) X(execvp) X(fork)     \
    X(getaddrinfo) X(gethostbyname) X(gethostname) X(getpwnam) X(getpwnam_r) X(getpwuid)           \
    X(getpwuid_r) X(gmtime) X(gmtime_r) X(isatty) X(link) X(localtime_r) X(mkdir) X(mkstemp)       \
    X(opendir) X(readlink) X(realpath) X(remove) X(rename) X(rmdir) X(setenv) X(shmget) X(socket)  \
    X(statfs) X(symlink) X(system) X(uname) X(unlink)
/* clang-format on */

#define HOOK_ENUMERATOR(name) HOOK_##name,
enum {
    RECORDED(HOOK_ENUMERATOR) HIDDEN(HOOK_ENUMERATOR) HOOK_COUNT
};

/* Every hooked function takes only integers and pointers. The seventh is for syscall(). */
#define HOOK_PARAMETERS long a, long b, long c, long d, long e, long f, long g
#define REAL(name) real_functions[HOOK_##name](a, b, c, d, e, f, g)
typedef long Hook(HOOK_PARAMETERS);

static _Atomic(Hook *) real_functions[HOOK_COUNT];

static _Thread_local Trace *current;
static _Thread_local bool is_untraced;
/* Uses of files by a thread of NVRTC's own, which cannot be put down to one compile. */
static atomic_uint strays;

static Arena variables_arena;
static StrSet variables;
static _Atomic(const char *) variable_found_set;

/* Gives the thread's trace, if it has one. */
static Trace *trace_get(void) {
    if (!current && !is_untraced)
        strays++;
    return current;
}

static void trace_fail(Trace *trace, Status status) {
    const char *reason = refusal_take();

    if (trace->failure.status >= 0) {
        failure_keep(&trace->failure, status);
        trace->refusal = reason;
    }
}

static void hidden_note(Trace *trace, const char *what, const char *name) {
    int saved_errno = errno;

    if (trace)
        trace_fail(trace, error_uncacheable(REFUSED_HIDDEN_INPUT, "NVRTC %s %s", what, name));
    errno = saved_errno;
}

/*
 * NVRTC compares the program's folder with the working folder, by their absolute paths. Those paths
 * would tie the result to this folder, so trace_compile() asks the same by the relative ones.
 */
static bool path_is_working_folder(const Compile *compile, const char *path) {
    const char *name = compile->program->name, *logical = getenv("PWD");
    size_t length = strlen(compile->folder), name_length = (size_t)(path_name(name) - name);

    return str_equal(path, compile->folder) || (logical && str_equal(path, logical)) ||
           (*name != '/' && str_starts_with(path, compile->folder) && path[length] == '/' &&
            strlen(path + length) == name_length &&
            strncmp(path + length + 1, name, name_length - 1) == 0);
}

static Status path_record(Trace *trace, const char *path, bool reads, bool *absent) {
    const char *type, *digest;

    TRY(snapshot_query(&trace->files, QUERY_TYPE, path, &type));
    *absent = str_equal(type, RESULT_ABSENT);
    bool is_file = str_equal(type, RESULT_FILE) || str_equal(type, RESULT_PROGRAM);
    if (reads && !*absent && (str_equal(type, "special") || path_is_stream(path))) {
        trace->read_stream = true;
        return error_uncacheable(REFUSED_HIDDEN_INPUT, "%s is not a regular file", path);
    }
    if (!is_file)
        return ONCECACHE_OK;
    /* Even after only a stat(): `#pragma once` goes by the inode, and line tables have the time. */
    TRY(snapshot_query(&trace->files, QUERY_CONTENTS, path, &digest));
    if (strlen(digest) != DIGEST_HEX_SIZE - 1)
        return error_uncacheable(REFUSED_INPUT_CHANGED, "%s could not be read: %s", path, digest);
    return ONCECACHE_OK;
}

typedef struct Use {
    Trace *trace; /* NULL if it is not recorded */
    const char *path;
    bool absent;
} Use;

static Use use_begin(long path, bool reads) {
    Use use = {trace_get(), elf_pointer((uintptr_t)path)};
    int saved_errno = errno;

    if (use.trace &&
        (!use.path || (!reads && path_is_working_folder(use.trace->compile, use.path))))
        use.trace = NULL;
    Status status = use.trace ? path_record(use.trace, use.path, reads, &use.absent) : 0;
    if (status < 0)
        trace_fail(use.trace, status);
    errno = saved_errno;
    return use;
}

/* NVRTC must have found what we did. */
static void use_end(Use use, bool succeeded) {
    int saved_errno = errno;
    bool absent = !succeeded && (errno == ENOENT || errno == ENOTDIR);

    if (use.trace && (absent != use.absent || (!succeeded && !absent)))
        trace_fail(use.trace, error_uncacheable(REFUSED_INPUT_CHANGED,
                                                "%s changed, or could not be read", use.path));
    errno = saved_errno;
}

static long stream_open(Hook *real, long path, long mode) {
    if (!str_matches(elf_pointer((uintptr_t)mode), "r rb re rbe"))
        hidden_note(trace_get(), "wrote", elf_pointer((uintptr_t)path));
    Use use = use_begin(path, true);
    long stream = real(path, mode, 0, 0, 0, 0, 0);

    use_end(use, stream != 0);
    return stream;
}

static long hook_fopen(long path, long mode) {
    return stream_open(real_functions[HOOK_fopen], path, mode);
}

static long hook_fopen64(long path, long mode) {
    return stream_open(real_functions[HOOK_fopen64], path, mode);
}

static long hook_open(HOOK_PARAMETERS) {
    if (b & (O_ACCMODE | O_CREAT | O_TRUNC))
        hidden_note(trace_get(), "wrote", elf_pointer((uintptr_t)a));
    Use use = use_begin(a, true);
    long result = REAL(open);

    use_end(use, (int)result >= 0);
    return result;
}

static long hook_access(HOOK_PARAMETERS) {
    Use use = use_begin(a, (int)b != F_OK);
    long result = REAL(access);

    use_end(use, (int)result == 0);
    return result;
}

static long hook___xstat(HOOK_PARAMETERS) {
    Use use = use_begin(b, false);
    long result = REAL(__xstat);

    use_end(use, (int)result == 0);
    return result;
}

/* On any thread, traced or not: NVRTC may keep the value for later compiles. */
static long hook_getenv(HOOK_PARAMETERS) {
    const char *name = elf_pointer((uintptr_t)a);
    long value = REAL(getenv);

    if (!str_matches(name, HARMLESS_VARIABLES)) {
        cache_lock();
        size_t index = strset_add(&variables_arena, &variables, name);
        if (value)
            variable_found_set = variables.list.items[index];
        cache_unlock();
    }
    return value;
}

/* The quotes and backslashes break each macro, even when it is stringified. */
static long hook_ctime(HOOK_PARAMETERS) {
    static _Thread_local char text[sizeof "Sat Jan  2 06:41:19 2027\n"];

    if (!current || !ctime_r(elf_pointer((uintptr_t)a), text))
        return REAL(ctime);
    current->asked_time = true;
    /* Symbol names may have a hash of the text, so the digits that are lost replace the weekday. */
    text[0] = text[11], text[1] = text[12], text[2] = text[18];
    text[11] = text[13] = text[20] = text[22] = '"';
    text[12] = text[18] = text[21] = text[23] = '\\';
    return (long)text;
}

static long hook_syscall(HOOK_PARAMETERS) {
    if (a != SYS_gettid && a != SYS_futex)
        hidden_note(trace_get(), "called", "syscall");
    return REAL(syscall);
}

static long hook_getpid(HOOK_PARAMETERS) {
    if (current)
        current->asked_pid = true;
    return REAL(getpid);
}

#define HIDDEN_DEFINE(name)                                                                        \
    static long hook_##name(HOOK_PARAMETERS) {                                                     \
        hidden_note(trace_get(), "called", #name);                                                 \
        return REAL(name);                                                                         \
    }
HIDDEN(HIDDEN_DEFINE)

#define HOOK_ROW(name) {#name, (void *)hook_##name},
static const struct {
    const char *name;
    void *hook;
} hooks[HOOK_COUNT] = {RECORDED(HOOK_ROW) HIDDEN(HOOK_ROW)};

static size_t hook_index(const char *name) {
    size_t index = 0;

    while (index < HOOK_COUNT && !str_equal(name, hooks[index].name))
        index++;
    return index;
}

bool hook_exists(const char *name) {
    return hook_index(name) < HOOK_COUNT;
}

void *hook_prepare(const char *name) {
    size_t index = hook_index(name);
    /* Newer versions of glibc keep __xstat() only for old programs, with no default version. */
    void *real = dlsym(RTLD_DEFAULT, name);

    if (!real && !(real = dlvsym(RTLD_DEFAULT, name, GLIBC_FIRST_VERSION)))
        return NULL;
    real_functions[index] = real;
    return hooks[index].hook;
}

static Status variable_refuse(const char *name) {
    return error_uncacheable(REFUSED_ENVIRONMENT, "NVRTC reads %s, which is set", name);
}

Status variables_check(StrList names) {
    const StrList lists[] = {EARLY_VARIABLES, names};

    if (variable_found_set)
        return variable_refuse(variable_found_set);
    for (size_t list = 0; list < COUNT_OF(lists); list++)
        for (size_t i = 0; i < lists[list].count; i++)
            if (getenv(lists[list].items[i]))
                return variable_refuse(lists[list].items[i]);
    return ONCECACHE_OK;
}

StrList variables_seen(Arena *arena) {
    StrList names = {0};

    cache_lock();
    strlist_add_all(arena, &names, variables.list);
    cache_unlock();
    return names;
}

int untraced_call(NvrtcEntry *entry, void *const arguments[6]) {
    is_untraced = true;
    int result = nvrtc_entry_call(entry, arguments);
    is_untraced = false;
    return result;
}

static Status folders_record(Trace *trace) {
    char parent[PATH_MAX];

    TRY(path_format(parent, "%s", trace->compile->program->name));
    path_parent(parent, parent);
    TRY(snapshot_query(&trace->files, QUERY_TYPE, ".", NULL));
    return snapshot_query(&trace->files, QUERY_TYPE, parent, NULL);
}

static Status trace_finish(Trace *trace, unsigned strays_before) {
    char folder[PATH_MAX];

    if (strays != strays_before)
        return error_uncacheable(REFUSED_HIDDEN_INPUT, "another thread of NVRTC used files");
    if (!trace->asked_time)
        return error_uncacheable(REFUSED_HIDDEN_INPUT, "NVRTC did not ask ctime() for the time");
    if (!getcwd(folder, sizeof folder) || !str_equal(folder, trace->compile->folder))
        return error_uncacheable(REFUSED_INPUT_CHANGED, "the working folder changed");
    TRY(variables_check((StrList){0}));
    return snapshot_recheck(&trace->files);
}

int trace_compile(const Compile *compile, StrList options, Trace *trace) {
    unsigned strays_before = strays;
    Status status;

    *trace = (Trace){compile, {compile->arena, compile->client}};
    if ((status = folders_record(trace)) < 0)
        trace_fail(trace, status);
    current = trace;
    int result = program_call(compile->program, NVRTC_CompileProgram, AS_ARGUMENT(options.count),
                              options.items);
    current = NULL;
    if (result == NVRTC_SUCCESS && (status = trace_finish(trace, strays_before)) < 0)
        trace_fail(trace, status);
    return result;
}
