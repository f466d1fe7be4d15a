#include "client/cc/intercepted.h"

#include <sys/stat.h>
#include <unistd.h>

#include "client/cc/deps/fs_snapshot.h"
#include "client/cc/util/uncacheable.h"
#include "client/common/child.h"
#include "client/lib/handles.h"
#include "client/preload/preload.h"

Status intercepted_restore(char **words, const char **path, char ***command) {
    unsetenv("LD_LIBRARY_PATH");
    for (; *words && str_starts_with(*words, "LD_"); words++)
        if (putenv(*words) != 0)
            return error_no_memory();
    if (!words[0] || !str_equal(words[0], "--") || !words[1] || !words[2])
        return error_set(ONCECACHE_E_INVALID, INTERCEPTED_OPTION " needs a compiler");
    *path = words[1];
    *command = words + 2;
    return ONCECACHE_OK;
}

/* Reading a pipe would consume the bytes that the compiler needs. */
static Status regular_file_read(void *arena, const char *path, Bytes *text) {
    struct stat file;

    if (stat(path, &file) < 0 || !S_ISREG(file.st_mode))
        return error_set(ONCECACHE_E_INVALID, "%s is not a regular file", path);
    return arena_read_path(arena, path, text);
}

/* A call whose response files cannot be read is the wrapper's to count. */
static bool call_may_compile(Arena *arena, const char *path, char **command) {
    StrList words = strlist_from_vector(arena, command);
    CompilerFamily family;

    return compiler_family_from_name(path, &family) >= 0 &&
           (response_files_expand(arena, family, &words, regular_file_read, arena) < 0 ||
            command_compiles(family, words));
}

/*
 * nvcc and gcc find their other parts by looking up argv[0], and the wrapper starts them by it. A
 * caller may have given a name that leads to another toolkit, or to none.
 */
static bool name_leads_to(Arena *arena, const char *name, const char *path) {
    FsSnapshot snapshot = {arena};
    const char *found = snapshot_find_program(&snapshot, name, getenv("PATH"));
    struct stat named, started;

    return found && stat(found, &named) == 0 && stat(path, &started) == 0 &&
           file_id_equals(file_id_of(&named), file_id_of(&started));
}

static void other_name_count(const char *path, const char *name) {
    AUTO(oncecache_client_free) oncecache_client *client = NULL;

    if (oncecache_client_new(&client) < 0)
        return;
    (void)error_uncacheable(UNCACHEABLE_UNKNOWN_COMPILER, "%s was started as %s", path, name);
    uncacheable_count(client);
}

Status intercepted_pass_unless_compile(const char *path, char **command) {
    AUTO(arena_clear) Arena arena = {0};

    if (call_may_compile(&arena, path, command)) {
        if (name_leads_to(&arena, command[0], path))
            return ONCECACHE_OK;
        other_name_count(path, command[0]);
    }
    TRY(variable_set(INSIDE_VARIABLE, "1"));
    execv(path, command);
    return error_from_errno("cannot run %s", path);
}
