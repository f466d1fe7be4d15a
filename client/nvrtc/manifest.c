#include "client/nvrtc/manifest.h"

#include "base/text.h"

/* A stored manifest is a packed StrList. Its variables are one word, separated by '='. */
enum {
    AT_ANSWERS,
    AT_REFUSAL,
    AT_VARIABLES,
    AT_QUERIES
};

Bytes manifest_encode(Arena *arena, const Manifest *manifest) {
    StrList words = {0};

    strlist_add_all(arena, &words,
                    STRLIST(manifest->answers, manifest->refusal,
                            strlist_join(arena, manifest->variables, "=")));
    strlist_add_all(arena, &words, manifest->queries);
    return strlist_pack(arena, words);
}

bool manifest_decode(Arena *arena, Bytes encoded, Manifest *manifest) {
    StrList words = strlist_unpack(arena, encoded);

    if (words.count < AT_QUERIES ||
        (*words.items[AT_REFUSAL] && !text_is_word(words.items[AT_REFUSAL])))
        return false;
    for (size_t i = AT_QUERIES; i < words.count; i++)
        if (!*words.items[i])
            return false;
    *manifest = (Manifest){words.items[AT_ANSWERS], words.items[AT_REFUSAL],
                           strlist_split(arena, words.items[AT_VARIABLES], "="),
                           (StrList){words.items + AT_QUERIES, words.count - AT_QUERIES}};
    return true;
}
