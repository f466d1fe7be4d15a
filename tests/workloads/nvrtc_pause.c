/*
 * For LD_PRELOAD: holds a compile where it opens pause.h, says so, and waits for a line. If that is
 * "again", it holds the next compile too.
 */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

FILE *fopen(const char *path, const char *mode) {
    FILE *(*real)(const char *, const char *) = dlsym(RTLD_NEXT, "fopen");
    static char line[16] = "again\n";

    if (strstr(path, "pause.h") && strcmp(line, "again\n") == 0) {
        puts("paused");
        (void)fflush(stdout);
        if (!fgets(line, sizeof line, stdin))
            *line = '\0';
    }
    return real(path, mode);
}
