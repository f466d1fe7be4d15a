/*
 * The stored form is a list of words: traits, folder, twins, rule, each field's digest and text,
 * the number of paths, the paths, and then each question with its answer.
 */
#include "client/cc/manifest/manifest.h"

enum {
    AT_TRAITS,
    AT_FOLDER,
    AT_TWINS,
    AT_RULE,
    AT_FIELDS,
    AT_PATH_COUNT = AT_FIELDS + 2 * FIELD_COUNT,
    AT_PATHS,
};

Bytes manifest_pack(Arena *arena, const Manifest *manifest) {
    const Survey *survey = &manifest->survey;
    Words words = {0};

    words_add_all(arena, &words,
                  WORDS(arena_format(arena, "%u", survey->traits), manifest->folder,
                        manifest->twins, survey->rule));
    for (Field field = 0; field < FIELD_COUNT; field++)
        words_add_all(arena, &words, WORDS(survey->digests[field], survey->texts[field]));
    words_add(arena, &words, arena_format(arena, "%zu", survey->paths.count));
    words_add_all(arena, &words, survey->paths);
    for (size_t i = 0; i < manifest->questions.count; i++)
        words_add_all(arena, &words,
                      WORDS(manifest->questions.items[i], manifest->answers.items[i]));
    return words_pack(arena, words);
}

bool manifest_unpack(Arena *arena, Bytes packed, Manifest *manifest) {
    Words words = words_unpack(arena, packed);
    Survey *survey = &manifest->survey;

    if (words.count < AT_PATHS)
        return false;
    size_t path_count = strtoul(words.items[AT_PATH_COUNT], NULL, 10);
    if (path_count == 0 || path_count > words.count - AT_PATHS ||
        (words.count - AT_PATHS - path_count) % 2 != 0)
        return false;

    *manifest = (Manifest){.folder = words.items[AT_FOLDER], .twins = words.items[AT_TWINS]};
    survey->traits = (unsigned)strtoul(words.items[AT_TRAITS], NULL, 10);
    survey->rule = words.items[AT_RULE];
    survey->paths = (Words){words.items + AT_PATHS, path_count};
    for (Field field = 0; field < FIELD_COUNT; field++) {
        survey->digests[field] = words.items[AT_FIELDS + 2 * field];
        survey->texts[field] = words.items[AT_FIELDS + 2 * field + 1];
    }
    for (size_t i = AT_PATHS + path_count; i < words.count; i += 2) {
        if (!*words.items[i])
            return false;
        words_add(arena, &manifest->questions, words.items[i]);
        words_add(arena, &manifest->answers, words.items[i + 1]);
    }
    return true;
}
