/*
 * What the wheel puts on PATH, as both oncecache and oncecached: runs the program of that name in
 * site-packages/oncecache/_prefix. It is not a script, because Python takes long to start and
 * changes LC_CTYPE and SIGPIPE for the whole job, and dash drops exported shell functions.
 */
#include <err.h>
#include <glob.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/exit.h"

/* Above bin/: a virtual environment, --user, --prefix or the system; or else --target. */
#define PLACES "{/lib*/python*/*-packages,}/oncecache/_prefix/bin/"

/* `out` holds twice as much as `text`. Returns its end. */
static char *glob_quote(char *out, const char *text) {
    for (; *text; text++) {
        if (*text != '/')
            *out++ = '\\';
        *out++ = *text;
    }
    return out;
}

/* Several Pythons can share one bin/, and the latest install is the one that wrote this file. */
static const char *newest_of(const glob_t *found) {
    const char *newest = found->gl_pathv[0];
    time_t latest = 0;
    struct stat file;

    for (size_t i = 0; i < found->gl_pathc; i++)
        if (stat(found->gl_pathv[i], &file) == 0 && file.st_ctime >= latest) {
            newest = found->gl_pathv[i];
            latest = file.st_ctime;
        }
    return newest;
}

int main(int argc, char **argv) {
    char self[PATH_MAX], pattern[2 * sizeof self + sizeof PLACES];
    glob_t found;

    (void)argc;
    if (!realpath("/proc/self/exe", self))
        err(EXIT_OTHER, "cannot find this program's folder");
    const char *name = strrchr(self, '/') + 1, *root = dirname(dirname(self));

    *glob_quote(stpcpy(glob_quote(pattern, root), PLACES), name) = '\0';
    if (glob(pattern, GLOB_BRACE, NULL, &found) != 0)
        errx(EXIT_OTHER, "the package is not under %s; install the wheel again", root);
    const char *program = newest_of(&found);
    execv(program, argv);
    err(EXIT_OTHER, "cannot run %s", program);
}
