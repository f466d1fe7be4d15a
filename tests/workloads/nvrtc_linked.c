/* A program, or a library, that is linked with NVRTC. It prints the PTX of one kernel. */
#include <dlfcn.h>
#include <nvrtc.h>
#include <stdio.h>

int ptx_print(void);

int ptx_print(void) {
    /* As for a function that older versions lack. */
    nvrtcResult (*ptx_get)(nvrtcProgram, char *) = dlsym(RTLD_DEFAULT, "nvrtcGetPTX");
    nvrtcProgram program;
    static char ptx[65536];
    size_t size;

    if (nvrtcCreateProgram(&program, "__global__ void k(int *x) { *x = 7; }", NULL, 0, NULL, NULL) ||
        nvrtcCompileProgram(program, 0, NULL) || nvrtcGetPTXSize(program, &size) ||
        size > sizeof ptx || !ptx_get || ptx_get(program, ptx))
        return 1;
    printf("%zu %s", size, ptx);
    return nvrtcDestroyProgram(&program) || fflush(stdout);
}

int main(void) {
    return ptx_print();
}
