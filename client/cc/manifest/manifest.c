/*
 * The stored form is a list of words: traits, folder, twins, rule, each field's digest and text,
 * the number of paths, the paths, and then each question with its answer.
 */
#include "client/cc/manifest/manifest.h"

enum {
    AT_FLAGS,
    AT_FOLDER,
    AT_DUPLICATES,
    AT_DEPFILE,
    AT_FIELDS,
    AT_PATH_COUNT = AT_FIELDS + 2 * FIELD_COUNT,
    AT_PATHS,
};

Bytes manifest_pack(Arena *arena, const Manifest *manifest) {
    const Dependencies *deps = &manifest->deps;
    StrList words = {0};

    strlist_add_all(arena, &words,
                    STRLIST(arena_format(arena, "%u", deps->flags), manifest->folder,
                            manifest->duplicates, deps->depfile));
    for (DepField field = 0; field < FIELD_COUNT; field++)
        strlist_add_all(arena, &words, STRLIST(deps->digests[field], deps->texts[field]));
    strlist_add(arena, &words, arena_format(arena, "%zu", deps->paths.count));
    strlist_add_all(arena, &words, deps->paths);
    for (size_t i = 0; i < manifest->queries.count; i++)
        strlist_add_all(arena, &words,
                        STRLIST(manifest->queries.items[i], manifest->results.items[i]));
    return strlist_pack(arena, words);
}

bool manifest_unpack(Arena *arena, Bytes packed, Manifest *manifest) {
    StrList words = strlist_unpack(arena, packed);
    Dependencies *deps = &manifest->deps;

    if (words.count < AT_PATHS)
        return false;
    size_t path_count = strtoul(words.items[AT_PATH_COUNT], NULL, 10);
    if (path_count == 0 || path_count > words.count - AT_PATHS ||
        (words.count - AT_PATHS - path_count) % 2 != 0)
        return false;

    *manifest =
        (Manifest){.folder = words.items[AT_FOLDER], .duplicates = words.items[AT_DUPLICATES]};
    deps->flags = (unsigned)strtoul(words.items[AT_FLAGS], NULL, 10);
    deps->depfile = words.items[AT_DEPFILE];
    deps->paths = (StrList){words.items + AT_PATHS, path_count};
    for (DepField field = 0; field < FIELD_COUNT; field++) {
        deps->digests[field] = words.items[AT_FIELDS + 2 * field];
        deps->texts[field] = words.items[AT_FIELDS + 2 * field + 1];
    }
    for (size_t i = AT_PATHS + path_count; i < words.count; i += 2) {
        if (!*words.items[i])
            return false;
        strlist_add(arena, &manifest->queries, words.items[i]);
        strlist_add(arena, &manifest->results, words.items[i + 1]);
    }
    return true;
}
