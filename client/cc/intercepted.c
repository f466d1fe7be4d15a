#include "client/cc/intercepted.h"

#include <assert.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/common/child.h"
#include "client/preload/preload.h"

Status intercepted_restore(char **words, char ***command) {
    unsetenv("LD_LIBRARY_PATH");
    for (; *words && str_starts_with(*words, "LD_"); words++)
        if (putenv(*words) != 0)
            return error_no_memory();
    if (!words[0] || !str_equal(words[0], "--") || !words[1])
        return error_set(ONCECACHE_E_INVALID, INTERCEPTED_OPTION " needs a compiler");
    *command = words + 1;
    return ONCECACHE_OK;
}

/* Reading a pipe would consume the bytes that the compiler needs. */
static Status regular_file_read(void *arena, const char *path, Bytes *text) {
    struct stat file;

    if (stat(path, &file) < 0 || !S_ISREG(file.st_mode))
        return error_set(ONCECACHE_E_INVALID, "%s is not a regular file", path);
    return arena_read_path(arena, path, text);
}

void intercepted_pass_unless_compile(char **command) {
    AUTO(arena_clear) Arena arena = {0};
    StrList words = {0};
    CompilerFamily family;

    assert(command[0]);
    for (char **word = command; *word; word++)
        strlist_add(&arena, &words, *word);
    if (compiler_family_from_name(command[0], &family) >= 0 &&
        (response_files_expand(&arena, family, &words, regular_file_read, &arena) < 0 ||
         command_compiles(family, words)))
        return;
    if (variable_set(INSIDE_VARIABLE, "1") >= 0)
        execv(command[0], command);
}
