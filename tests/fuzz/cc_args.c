/* A compiler's command line, with response files. Words are separated by NULs. */
#include "client/cc/args/args.h"
#include "tests/fuzz/fuzz.h"

/* Every response file holds the input's last word, which may name one again. */
static Status response_file_read(void *context, const char *path, Bytes *text) {
    (void)path;
    *text = (Bytes){context, strlen(context)};
    return ONCECACHE_OK;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    AUTO(arena_clear) Arena arena = {0};
    StrList command = strlist_unpack(&arena, (Bytes){(const char *)data, size});
    CompilerFamily family;
    CompilerArgs args;

    if (command.count == 0 || compiler_family_from_name(command.items[0], &family) < 0 ||
        response_files_expand(&arena, family, &command, response_file_read,
                              (void *)command.items[command.count - 1]) < 0 ||
        args_parse(&arena, family, command, &args) < 0)
        return 0;

    /* A probe must get exactly the words that the compiler does. */
    StrList again = args_to_command(&arena, &args, 0);
    assert(again.count == command.count && !again.items[again.count]);
    for (size_t i = 0; i < again.count; i++)
        assert(str_equal(again.items[i], command.items[i]));
    for (size_t i = 0; i < args.count; i++)
        assert(args.arguments[i].role != ROLE_UNKNOWN && args.arguments[i].value);
    if (args_complete(&arena, &args) >= 0)
        assert(args.source && args.output && !args.depfile_path == !(args.roles & ROLE_DEPFILE));
    return 0;
}
