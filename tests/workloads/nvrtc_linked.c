/* A program, or a library, that is linked with NVRTC. It prints the PTX of one kernel. */
#include <dlfcn.h>
#include <stdio.h>

/* From nvrtc.h, so that the linters need no toolkit. */
typedef struct Program *nvrtcProgram;
int nvrtcCreateProgram(nvrtcProgram *program, const char *source, const char *name, int count,
                       const char *const *headers, const char *const *names);
int nvrtcCompileProgram(nvrtcProgram program, int count, const char *const *options);
int nvrtcGetPTXSize(nvrtcProgram program, size_t *size);
int nvrtcDestroyProgram(nvrtcProgram *program);

int ptx_print(void);

int ptx_print(void) {
    /* As for a function that older versions lack. */
    int (*ptx_get)(nvrtcProgram, char *) = dlsym(RTLD_DEFAULT, "nvrtcGetPTX");
    nvrtcProgram program;
    static char ptx[65536];
    size_t size;

    if (nvrtcCreateProgram(&program, "__global__ void k(int *x) { *x = 7; }", NULL, 0, NULL,
                           NULL) ||
        nvrtcCompileProgram(program, 0, NULL) || nvrtcGetPTXSize(program, &size) ||
        size > sizeof ptx || !ptx_get || ptx_get(program, ptx))
        return 1;
    printf("%zu %s", size, ptx);
    return nvrtcDestroyProgram(&program) || fflush(stdout);
}

int main(void) {
    return ptx_print();
}
