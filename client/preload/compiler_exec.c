/*
 * Turns a compiler that is starting into the compiler wrapper, before its main() runs. So it does
 * not matter who started it, by which path, or through which shell.
 *
 * That is done to nvcc, and to gcc or clang when it compiles an object in a folder of ninja's,
 * which is how libraries build kernels and extensions at run time. In any other process this only
 * looks at the program's name. If anything is in doubt, or the exec fails, the compiler just runs.
 */
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/macros.h"
#include "client/lib/starter.h"
#include "client/preload/preload.h"

#pragma weak getauxval
#pragma weak strcmp
#pragma weak strlen
#pragma weak strncmp
#pragma weak strrchr
#pragma weak strstr
#pragma weak syscall

#define LIBRARY_PATH "LD_LIBRARY_PATH"
#define TRACER_FIELD "\nTracerPid:\t"

/* What follows `prefix` in `text`, or NULL if `text` starts otherwise. */
static const char *text_after(const char *text, const char *prefix) {
    size_t length = strlen(prefix);

    return strncmp(text, prefix, length) == 0 ? text + length : NULL;
}

/* The rest of the first string in `list` that starts with `prefix`, or NULL. */
static const char *list_find(char **list, const char *prefix) {
    const char *rest = NULL;

    for (; *list && !rest; list++)
        rest = text_after(*list, prefix);
    return rest;
}

static bool list_has(char **list, const char *word) {
    for (; *list; list++)
        if (strcmp(*list, word) == 0)
            return true;
    return false;
}

static size_t list_count(char **list) {
    size_t count = 0;

    while (list[count])
        count++;
    return count;
}

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

/* For "g++", also "g++-12" and "x86_64-linux-gnu-g++". */
static bool name_is(const char *name, const char *compiler) {
    for (const char *at = name; *at; at++) {
        const char *rest = at == name || at[-1] == '-' ? text_after(at, compiler) : NULL;
        if (rest && (!*rest || (*rest == '-' && is_digit(rest[1]))))
            return true;
    }
    return false;
}

static bool is_intercepted(const char *name, char **argv) {
    static const char names[][sizeof "clang++"] = {"gcc", "g++", "cc", "c++", "clang", "clang++"};

    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (name_is(name, names[i]))
            return list_has(argv, "-c") &&
                   syscall(SYS_faccessat, AT_FDCWD, "build.ninja", F_OK) == 0;
    return name_is(name, "nvcc");
}

/*
 * Whether this is the compiler itself, under its own name. A script's interpreter and ld.so are
 * not, and nor is ccache behind a link. The compiler that they start is intercepted instead.
 */
static bool is_real_compiler(char **argv) {
    char real[PATH_MAX];
    long size = syscall(SYS_readlinkat, AT_FDCWD, "/proc/self/exe", real, sizeof real - 1);

    real[MAX(size, 0)] = '\0';
    const char *slash = strrchr(real, '/');
    return slash && is_intercepted(slash + 1, argv);
}

/* A debugger that started this process wants the compiler, and not the wrapper. */
static bool parent_is_debugger(void) {
    char status[1024];
    long fd = syscall(SYS_openat, AT_FDCWD, "/proc/self/status", O_RDONLY | O_CLOEXEC), tracer = 0;

    if (fd < 0)
        return true;
    long size = syscall(SYS_read, fd, status, sizeof status - 1);
    syscall(SYS_close, fd);
    status[MAX(size, 0)] = '\0';

    const char *field = strstr(status, TRACER_FIELD);
    for (const char *at = field ? field + strlen(TRACER_FIELD) : ""; is_digit(*at); at++)
        tracer = tracer * 10 + (*at - '0');
    return tracer != 0 && tracer == syscall(SYS_getppid);
}

/*
 * A container may have oncecache's folder but lack its libraries. The exec would succeed there, and
 * the compiler would be gone when the loader failed. So a child tries first. If SIGCHLD is ignored,
 * its status is lost, and it is taken to have succeeded.
 */
static bool wrapper_can_start(const char *program, const char **environment) {
    long child = syscall(SYS_clone, (long)SIGCHLD, 0L, 0L, 0L, 0L);
    int status = 0;

    if (child == 0) {
        syscall(SYS_close, STDERR_FILENO);
        syscall(SYS_execve, program, (const char *[]){program, INTERCEPTED_OPTION, NULL},
                environment);
        syscall(SYS_exit, EXIT_FAILURE);
    }
    if (child > 0)
        syscall(SYS_wait4, child, &status, 0, NULL);
    return child > 0 && status == 0;
}

/*
 * The job's LD_ variables could keep the wrapper from starting, as with an older libcrypto. So they
 * travel as arguments, and the wrapper sets them again. `words` has room for both new lists.
 */
static void wrapper_execute(const char *program, const char *path, char **argv, char **envp,
                            const char **words) {
    const char **next = words;

    *next++ = program;
    *next++ = INTERCEPTED_OPTION;
    for (char **variable = envp; *variable; variable++)
        if (text_after(*variable, "LD_"))
            *next++ = *variable;
    *next++ = "--";
    *next++ = path;
    for (char **word = argv; *word; word++)
        *next++ = *word;
    *next++ = NULL;

    const char **environment = next;
    for (char **variable = envp; *variable; variable++) {
        if (text_after(*variable, SAVED_PREFIX LIBRARY_PATH "="))
            *next++ = text_after(*variable, SAVED_PREFIX);
        if (!text_after(*variable, "LD_"))
            *next++ = *variable;
    }
    *next = NULL;
    if (wrapper_can_start(program, environment))
        syscall(SYS_execve, program, words, environment);
}

/* glibc gives a constructor the arguments of main(). */
__attribute__((constructor)) static void compiler_intercept(int argc, char **argv, char **envp) {
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): the kernel passes this pointer as a number. */
    const char *path = getauxval ? (const char *)getauxval(AT_EXECFN) : NULL;
    const char *slash = path ? strrchr(path, '/') : NULL;

    if (!slash || argc < 1 || !is_intercepted(slash + 1, argv))
        return;

    const char *program = list_find(envp, PROGRAM_VARIABLE "=");
    if (!program || list_find(envp, INSIDE_VARIABLE "=") ||
        !preload_is_on(list_find(envp, INTERCEPT_VARIABLE "="),
                       list_find(envp, DISABLE_VARIABLE "=")) ||
        getauxval(AT_SECURE) || !is_real_compiler(argv) || parent_is_debugger())
        return;

    size_t size = ((size_t)argc + 2 * list_count(envp) + 8) * sizeof(char *);
    long words =
        syscall(SYS_mmap, NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0L);
    if (words == -1)
        return;
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    wrapper_execute(program, path, argv, envp, (const char **)words);
    syscall(SYS_munmap, words, size);
}
