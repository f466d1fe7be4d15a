/* A library whose uses of dlsym() depend on who calls it, and when. main() prints what each gave.
 */
#include <dlfcn.h>
#include <stdio.h>

extern int nvrtcCompileProgram(void) __attribute__((weak));

static void *found_early;

static int answer(void) {
    return 42;
}

/* The loader runs this before it has relocated any preloaded library. */
__attribute__((used)) static int (*answer_resolve(void))(void) {
    found_early = dlsym(RTLD_DEFAULT, "puts");
    return answer;
}
static int resolved_answer(void) __attribute__((ifunc("answer_resolve")));

static void lookup_print(void *handle, const char *name) {
    void *found = dlsym(handle, name);
    const char *error = dlerror();

    printf("%s: %s, %s\n", name, found ? "found" : "absent", error ? error : "no error");
}

int main(void) {
    printf("%d %d %d\n", resolved_answer(), found_early == puts, nvrtcCompileProgram != NULL);
    lookup_print(RTLD_DEFAULT, "main");
    lookup_print(RTLD_NEXT, "main");
    lookup_print(RTLD_NEXT, "puts");
    lookup_print(RTLD_DEFAULT, "nvrtcCompileProgram");
    lookup_print(RTLD_NEXT, "nvrtcCompileProgram");
    lookup_print(dlopen("libm.so.6", RTLD_NOW), "nvrtcGetPTX");
    return fflush(stdout);
}
