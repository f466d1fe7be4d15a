#include "client/cc/output/diagnostics.h"

#include <ctype.h>

/* A location starts after white space, a quote or a colour escape sequence. */
static bool location_may_start(Bytes messages, size_t at) {
    if (at == 0 || strchr(" \t\n\"", messages.data[at - 1]))
        return true;
    if (!strchr("mK", messages.data[at - 1]))
        return false;
    for (at--; at > 0 && strchr("0123456789;", messages.data[at - 1]);)
        at--;
    return at >= 2 && memcmp(messages.data + at - 2, "\033[", 2) == 0;
}

/* gcc and clang write "k.c:3:", and nvcc writes "k.cu(3):" or "at line 3 of k.cu". */
static bool location_is_at(Bytes messages, size_t at, const char *path) {
    size_t end = at + strlen(path);

    if (!*path || end >= messages.size || memcmp(messages.data + at, path, end - at) != 0)
        return false;
    return messages.data[end] == ':' || messages.data[end] == '(' ||
           (at >= 4 && memcmp(messages.data + at - 4, " of ", 4) == 0 &&
            isspace((uint8_t)messages.data[end]));
}

Bytes diagnostics_rewrite_paths(Arena *arena, Bytes messages, StrList old_paths,
                                StrList new_paths) {
    StrList from = {0}, to = {0}, buffers = {0};
    size_t copied = 0;

    for (size_t i = 0; i < MIN(old_paths.count, new_paths.count); i++) {
        if (!str_equal(old_paths.items[i], new_paths.items[i]) &&
            bytes_contain(messages, old_paths.items[i])) {
            strlist_add(arena, &from, old_paths.items[i]);
            strlist_add(arena, &to, new_paths.items[i]);
        }
    }
    if (from.count == 0 || memchr(messages.data, '\0', messages.size))
        return messages;
    for (size_t at = 0; at < messages.size; at++) {
        for (size_t i = 0; i < from.count && at >= copied && location_may_start(messages, at);
             i++) {
            if (!location_is_at(messages, at, from.items[i]))
                continue;
            strlist_add(arena, &buffers, arena_copy(arena, messages.data + copied, at - copied));
            strlist_add(arena, &buffers, to.items[i]);
            copied = at + strlen(from.items[i]);
        }
    }
    strlist_add(arena, &buffers, arena_copy(arena, messages.data + copied, messages.size - copied));
    const char *text = strlist_join(arena, buffers, "");
    return (Bytes){text, strlen(text)};
}

Bytes diagnostics_strip_paths(Arena *arena, Bytes messages, StrList paths) {
    StrList blanks = {0};

    while (blanks.count < paths.count)
        strlist_add(arena, &blanks, "");
    return diagnostics_rewrite_paths(arena, messages, paths, blanks);
}
