#include "client/cc/location.h"

#include "base/files.h"
#include "client/cc/args/environment.h"
#include "client/cc/aux_entries.h"
#include "client/cc/output/path_scan.h"
#include "client/cc/uncacheable.h"

/* Raise it with any change to what a key means, or to what an entry holds. */
#define ENTRY_FORMAT "oncecache cc 3"

enum {
    FACT_TERMINAL,
    FACT_FOLDER,
    FACT_SHELL_FOLDER, /* $PWD, which compilers prefer if it leads to the same folder */
    FACT_REAL_SOURCE,
    FACT_SOURCE, /* the first of the survey's paths */
};

static const char *const field_names[FIELD_COUNT] = {
    [FIELD_UNIT] = "unit",           [FIELD_HEADERS] = "headers",
    [FIELD_COMPILER] = "compiler",   [FIELD_HOST_COMPILER] = "host_compiler",
    [FIELD_TARGET] = "target",       [FIELD_FLAGS] = "flags",
    [FIELD_LIBRARIES] = "libraries",
};

static const char *path_resolve(Arena *arena, const char *path) {
    char real[PATH_MAX];

    return arena_format(arena, "%s", realpath(path, real) ? real : path);
}

Place place_find(const Job *job) {
    Arena *arena = job->arena;
    const char *terminal = getenv("TERM"), *shell_folder = getenv("PWD");
    Place place = {.on_terminal = job->call.family == FAMILY_GCC && isatty(STDERR_FILENO) &&
                                  terminal && !word_is(terminal, "dumb")};
    Words style = environment_for_messages(arena);

    words_add(arena, &style, place.on_terminal ? "colours" : "no colours");
    if (!shell_folder || !word_is(path_resolve(arena, shell_folder), job->folder))
        shell_folder = job->folder;
    words_add_all(arena, &place.facts,
                  WORDS(words_join(arena, style, " "), job->folder, shell_folder,
                        path_resolve(arena, job->call.source)));
    words_add_all(arena, &place.facts, job->survey.paths);
    return place;
}

static bool output_depends_on(const Job *job, Haystack *output, size_t fact, const char *value) {
    bool is_source = fact == FACT_SOURCE || fact == FACT_REAL_SOURCE;

    if (is_source && job->call.family == FAMILY_NVCC && haystack_has_module_id(output, value))
        return true;
    /* Every object names its source, without the folder. */
    if (is_source && !strchr(value, '/') && !(job->survey.traits & TRAIT_MAY_GET_NAMES))
        return false;
    return !word_is(value, "/") && haystack_has_path(output, value);
}

Status place_bind(const Job *job, const Place *place, Bytes output, Bytes messages, Bytes *packed) {
    /* A precompiled header holds every path, but passes them on only to messages and to -g. */
    Haystack haystack =
        haystack_make(job->arena, job->call.mode == MODE_HEADER ? (Bytes){"", 0} : output);
    Bytes wording = messages_without_locations(job->arena, messages, job->survey.paths);
    Words bindings = {0};

    /* Two copies of it would not link, where two compiles do. */
    if (job->call.family == FAMILY_NVCC &&
        haystack_has_random_module_id(&haystack, job->call.source))
        return refuse(REFUSAL_RANDOM_NAMES, "%s has no external symbol; try --frandom-seed",
                      job->call.source);
    for (size_t fact = 0; fact < place->facts.count; fact++) {
        const char *value = place->facts.items[fact];
        bool is_said = fact >= FACT_SOURCE && bytes_contain(wording, value);
        if (fact == FACT_TERMINAL ? messages.size > 0
                                  : is_said || output_depends_on(job, &haystack, fact, value))
            words_add_all(job->arena, &bindings,
                          WORDS(arena_format(job->arena, "%zu", fact), value));
    }
    *packed = words_pack(job->arena, bindings);
    return ONCECACHE_OK;
}

bool place_fits(Arena *arena, const Place *place, Bytes packed) {
    Words bindings = words_unpack(arena, packed);

    for (size_t i = 0; i + 1 < bindings.count; i += 2) {
        size_t fact = strtoul(bindings.items[i], NULL, 10);
        if (fact >= place->facts.count || !word_is(place->facts.items[fact], bindings.items[i + 1]))
            return false;
    }
    return true;
}

static void field_add(oncecache_key *key, const char *name, Bytes value, const char *text) {
    oncecache_key_add(key, name, value.data, value.size);
    oncecache_key_describe(key, name, text);
}

static void paths_add(const Job *job, const Place *place, oncecache_key *key) {
    Words facts = call_command(job->arena, &job->call, ROLES_OF_WRITING | ROLE_NEUTRAL);
    /* ptxas writes the times of the files into its line tables. */
    bool timed = job->call.family == FAMILY_NVCC && (job->survey.traits & TRAIT_PLACED);
    struct stat file;

    for (size_t fact = FACT_FOLDER; fact < place->facts.count; fact++) {
        const char *path = place->facts.items[fact];
        words_add(job->arena, &facts, path);
        if (timed && fact >= FACT_SOURCE && stat(path, &file) == 0)
            words_add(job->arena, &facts, arena_format(job->arena, "%jd", (intmax_t)file.st_mtime));
    }
    field_add(key, "paths", words_pack(job->arena, facts),
              arena_format(job->arena, "%s in %s", job->call.source, job->folder));
}

/* What is left of it under each map that fits: compilers disagree on which one wins. */
static const char *path_map(const Job *job, const char *path) {
    Words rests = {0};
    size_t number = 0;

    for (size_t i = 0; i < job->call.count; i++) {
        const Argument *map = &job->call.arguments[i];
        if (map->role != ROLE_MAP)
            continue;
        size_t length = strcspn(map->value, "=");
        number++;
        if (strncmp(path, map->value, length) == 0)
            words_add(job->arena, &rests,
                      arena_format(job->arena, "<map %zu>%s", number, path + length));
    }
    return rests.count > 0 ? words_join(job->arena, rests, " ") : path;
}

/* The paths as debugging information has them, and under -ffile-prefix-map also the code. */
static void mapped_paths_add(const Job *job, const Place *place, oncecache_key *key) {
    const char *const *facts = place->facts.items;
    bool is_header = job->call.mode == MODE_HEADER;
    /* A header that only includes others leaves no trace of itself in what is compiled with it. */
    bool traceless = is_header && (job->survey.traits & TRAIT_BARE_SOURCE);
    const char *text = "those of the headers";
    Words paths = {0};

    if (!traceless) {
        words_add(job->arena, &paths, path_map(job, facts[FACT_SHELL_FOLDER]));
        text =
            arena_format(job->arena, "%s in %s", path_map(job, facts[FACT_SOURCE]), paths.items[0]);
    }
    /* A precompiled header keeps them unmapped, and its own is not among them. */
    for (size_t fact = FACT_SOURCE + traceless; fact < place->facts.count; fact++)
        if (!word_is(path_suffix(facts[fact]), ".gch"))
            words_add(job->arena, &paths, is_header ? facts[fact] : path_map(job, facts[fact]));
    field_add(key, "paths", words_pack(job->arena, paths), text);
}

static void dump_add(const Job *job, oncecache_key *key) {
    const char *folder = call_value(&job->call, ROLE_DUMP_FOLDER);
    char beside_output[PATH_MAX];

    path_parent(beside_output, job->call.output);
    if (!folder)
        folder = call_has(&job->call, "-save-temps=obj") ? beside_output : ".";
    oncecache_key_add_dump(key, DUMP_LABEL, "intermediate files", folder);
}

Status place_key(const Job *job, const Place *place, bool apart, oncecache_key **out) {
    AUTO(oncecache_key_free) oncecache_key *key = NULL;
    const Survey *survey = &job->survey;
    Words environment = environment_for_output(job->arena);

    TRY(oncecache_key_new(name_from_path(job->call.source), &key));
    oncecache_key_add_text(key, "format", ENTRY_FORMAT);
    for (Field field = 0; field < FIELD_COUNT; field++)
        if (*survey->digests[field])
            field_add(key, field_names[field],
                      (Bytes){survey->digests[field], strlen(survey->digests[field])},
                      survey->texts[field]);
    if (environment.count > 0)
        field_add(key, "environment", words_pack(job->arena, environment),
                  words_join(job->arena, environment, " "));
    bool asks_for_names = survey->traits & TRAIT_ASKS_FOR_NAMES;
    if (apart || (survey->traits & TRAIT_PLACED) ||
        (asks_for_names && call_has(&job->call, "-fdebug-prefix-map=*")))
        paths_add(job, place, key);
    else if (asks_for_names || (job->call.roles & (ROLE_DEBUG | ROLE_MAP)))
        mapped_paths_add(job, place, key);
    if (apart)
        oncecache_key_add_text(key, "terminal", place->facts.items[FACT_TERMINAL]);
    if (job->call.roles & ROLE_DUMP)
        dump_add(job, key);
    TRY(oncecache_key_finish(key));
    *out = take(key);
    return ONCECACHE_OK;
}
