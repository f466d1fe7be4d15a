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
    Words command = words_unpack(&arena, (Bytes){(const char *)data, size});
    Family family;
    Call call;

    if (command.count == 0 || family_of(command.items[0], &family) < 0 ||
        command_expand(&arena, family, &command, response_file_read,
                       (void *)command.items[command.count - 1]) < 0 ||
        call_parse(&arena, family, command, &call) < 0)
        return 0;

    /* A probe must get exactly the words that the compiler does. */
    Words again = call_command(&arena, &call, 0);
    assert(again.count == command.count && !again.items[again.count]);
    for (size_t i = 0; i < again.count; i++)
        assert(word_is(again.items[i], command.items[i]));
    for (size_t i = 0; i < call.count; i++)
        assert(call.arguments[i].role != ROLE_UNKNOWN && call.arguments[i].value);
    if (call_complete(&arena, &call) >= 0)
        assert(call.source && call.output && !call.rule_file == !(call.roles & ROLE_RULE));
    return 0;
}
