/* For LD_PRELOAD: holds a compile where it opens pause.h, says so, and waits for a line. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

FILE *fopen(const char *path, const char *mode) {
    FILE *(*real)(const char *, const char *) = dlsym(RTLD_NEXT, "fopen");
    static int times;

    if (strstr(path, "pause.h") && times++ == 0) {
        puts("paused");
        (void)fflush(stdout);
        (void)getchar();
    }
    return real(path, mode);
}
