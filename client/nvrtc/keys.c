#include "client/nvrtc/keys.h"

#include <ctype.h>

#include "base/files.h"
#include "base/text.h"
#include "client/cc/util/aux_entries.h"
#include "client/nvrtc/refusal.h"
#include "client/nvrtc/trace.h"
#include "proto/digest.h"

/* Increase this whenever the parts of an entry, or the rules for sharing one, change. */
#define ENTRY_FORMAT "1"

/* As Python's tempfile names a folder. */
#define TEMPORARY_PREFIX "tmp"
#define TEMPORARY_LETTERS "abcdefghijklmnopqrstuvwxyz0123456789_"
#define TEMPORARY_LETTER_COUNT 8

/* In an exported query, the kind is followed by one of these and then by the path. */
#define MARK_TEMPORARY 't'
#define MARK_AS_IS '-'

static Status time_macros_check(Bytes text, const char *where) {
    if (bytes_contain(text, "__TIME__") || bytes_contain(text, "__DATE__"))
        return error_uncacheable(REFUSED_TIME_MACRO, "%s has __TIME__ or __DATE__", where);
    return ONCECACHE_OK;
}

static bool source_asserts(const char *source) {
    for (const char *at = source; (at = strstr(at, "assert")); at++) {
        const char *after = at + strlen("assert");
        if ((at == source || !(isalnum((unsigned char)at[-1]) || at[-1] == '_')) &&
            after[strspn(after, " ")] == '(')
            return true;
    }
    return false;
}

static const char *temporary_folder_find(Arena *arena, const char *name) {
    if (*name != '/')
        return NULL;
    const char *folder = arena_copy(arena, name, (size_t)(path_name(name) - name) - 1);
    const char *last = path_name(folder);
    if (!str_starts_with(last, TEMPORARY_PREFIX))
        return NULL;
    last += strlen(TEMPORARY_PREFIX);
    return strlen(last) == TEMPORARY_LETTER_COUNT && !last[strspn(last, TEMPORARY_LETTERS)] ? folder
                                                                                            : NULL;
}

/* What can be told before the compile is refused now, so that nobody waits for it. */
static Status texts_check(Compile *compile) {
    const Program *program = compile->program;
    const StrList lists[] = {STRLIST(program->source), program->headers, program->options,
                             program->expressions};
    const char *folder = temporary_folder_find(compile->arena, program->name);

    for (size_t list = 0; list < COUNT_OF(lists); list++)
        for (size_t i = 0; i < lists[list].count; i++) {
            const char *text = lists[list].items[i];
            TRY(time_macros_check((Bytes){text, strlen(text)}, "the program"));
            /* The key has the folder anyway, and its paths mean the same to every worker. */
            if (folder && strstr(text, path_name(folder)))
                folder = NULL;
        }
    if (folder && (compile->options.names_folders || source_asserts(program->source) ||
                   strstr(program->source, "FILE__")))
        return error_uncacheable(REFUSED_TEMPORARY_PATH, "the output would name %s", folder);
    compile->temporary_folder = folder;
    return ONCECACHE_OK;
}

Status request_prepare(Compile *compile) {
    AUTO(free) char *folder = getcwd(NULL, 0);
    AUTO(free) char *logical_folder = get_current_dir_name();

    if (!folder || !logical_folder)
        return error_from_errno("cannot find the working folder");
    compile->folder = arena_format(compile->arena, "%s", folder);
    compile->logical_folder = arena_format(compile->arena, "%s", logical_folder);
    TRY(options_parse(compile->arena, compile->program->options, &compile->options));
    TRY(variables_check((StrList){0}));
    TRY(texts_check(compile));
    return library_get(compile->client, compile->program->nvrtc, &compile->library);
}

static const char *query_export(const Compile *compile, const char *query) {
    const char *folder = compile->temporary_folder, *path = query + 1;
    const char *rest = folder && str_starts_with(path, folder) ? path + strlen(folder) : NULL;

    if (rest && (!*rest || *rest == '/'))
        return arena_format(compile->arena, "%c%c%s", *query, MARK_TEMPORARY, rest);
    return arena_format(compile->arena, "%c%c%s", *query, MARK_AS_IS, path);
}

StrList queries_export(const Compile *compile, const FsSnapshot *files) {
    StrList exported = {0};

    for (size_t i = 0; i < files->queries.list.count; i++)
        strlist_add(compile->arena, &exported, query_export(compile, files->queries.list.items[i]));
    return exported;
}

Status queries_run(const Compile *compile, StrList queries, FsSnapshot *files) {
    *files = (FsSnapshot){compile->arena, compile->client};
    for (size_t i = 0; i < queries.count; i++) {
        const char *query = queries.items[i];
        const char *folder = query[1] == MARK_TEMPORARY ? compile->temporary_folder
                             : query[1] == MARK_AS_IS   ? ""
                                                        : NULL;
        if (!folder)
            return error_set(ONCECACHE_E_PROTOCOL, "a manifest is damaged");
        TRY(snapshot_query(files, (QueryKind)query[0],
                           arena_format(compile->arena, "%s%s", folder, query + 2), NULL));
    }
    return ONCECACHE_OK;
}

Status answers_digest(const Compile *compile, const FsSnapshot *files, const char **hex) {
    Arena *arena = compile->arena;
    StrList words = queries_export(compile, files);
    const char *duplicates;

    for (size_t i = 0; i < files->queries.list.count; i++) {
        const QueryResult *result = &files->results[i];
        uint64_t modified_ns = compile->options.has_line_tables ? result->file_id.modified_ns : 0;
        strlist_add(
            arena, &words,
            arena_format(arena, "%s %ju", result->text, (uintmax_t)(modified_ns / NS_PER_SECOND)));
    }
    TRY(snapshot_digest_duplicates(files, &duplicates));
    strlist_add(arena, &words, duplicates);
    return digest_text(arena, strlist_pack(arena, words), hex);
}

const char *paths_describe(Arena *arena, const FsSnapshot *files) {
    StrList lines = {0};

    for (size_t i = 0; i < files->queries.list.count; i++)
        strlist_add(arena, &lines,
                    arena_format(arena, "%s\t%s\n", files->queries.list.items[i] + 1,
                                 files->results[i].text));
    return strlist_join(arena, lines, "");
}

Status headers_check(const Compile *compile, const FsSnapshot *files) {
    for (size_t i = 0; i < files->queries.list.count; i++) {
        AUTO(arena_clear) Arena arena = {0};
        const char *path = files->queries.list.items[i] + 1;
        Bytes text;

        if (files->results[i].file_id.size == 0)
            continue;
        TRY(arena_read_path(&arena, path, &text));
        TRY(time_macros_check(text, path));
        if (compile->temporary_folder && bytes_contain(text, path_name(compile->temporary_folder)))
            return error_uncacheable(REFUSED_TEMPORARY_PATH, "%s names %s", path,
                                     compile->temporary_folder);
    }
    return ONCECACHE_OK;
}

/* The header that changed last is the likeliest cause of a miss, so `explain` shows that one. */
static const char *headers_describe(Arena *arena, const FsSnapshot *files) {
    size_t count = 0, newest = 0;

    for (size_t i = 0; i < files->queries.list.count; i++) {
        uint64_t changed_ns = files->results[i].file_id.changed_ns;
        count += changed_ns > 0;
        newest = changed_ns > files->results[newest].file_id.changed_ns ? i : newest;
    }
    if (count == 0)
        return "no files";
    return arena_format(arena, "%zu file%s, newest %s (%.8s)", count, count == 1 ? "" : "s",
                        files->queries.list.items[newest] + 1, files->results[newest].text);
}

/* A failure shows when the key is finished. */
static void field_add(oncecache_key *key, const char *field, Bytes content, const char *text) {
    (void)oncecache_key_add(key, field, content.data, content.size);
    (void)oncecache_key_describe(key, field, text);
}

static void list_add(Arena *arena, oncecache_key *key, const char *field, StrList list) {
    field_add(key, field, strlist_pack(arena, list), strlist_join(arena, list, " "));
}

static const char *name_in_key(const Compile *compile) {
    const Program *program = compile->program;

    if (!compile->temporary_folder)
        return program->name;
    return arena_format(compile->arena, "<temporary folder of %zu bytes>/%s",
                        strlen(compile->temporary_folder), path_name(program->name));
}

const char *compiler_describe(const Compile *compile) {
    char hex[2 * 4 + 1];

    return arena_format(compile->arena, "%s (%s)", compile->library->description,
                        hex_encode(hex, compile->library->digests[0], sizeof hex / 2));
}

Status key_make(const Compile *compile, const FsSnapshot *files, oncecache_key **key) {
    Arena *arena = compile->arena;
    const Program *program = compile->program;
    const Library *library = compile->library;
    const char *shown = name_from_path(program->name), *answers;

    TRY(oncecache_key_new(*shown ? shown : "default_program", key));
    (void)oncecache_key_add(*key, "unit", program->source, strlen(program->source) + 1);
    field_add(*key, "compiler", (Bytes){(const char *)library->digests, sizeof library->digests},
              compiler_describe(compile));
    list_add(arena, *key, "target", STRLIST(compile->options.target));
    list_add(arena, *key, "format", STRLIST(ENTRY_FORMAT));
    list_add(arena, *key, "options", program->options);
    list_add(arena, *key, "name_expressions", program->expressions);
    const char *name = name_in_key(compile);
    const char *kind = compile->temporary_folder ? "temporary" : program->is_named ? "" : "none";
    field_add(*key, "name", strlist_pack(arena, STRLIST(name, kind)), name);
    field_add(*key, "given_headers", strlist_pack(arena, program->headers),
              arena_format(arena, "%zu", program->headers.count / 2));
    if (compile->options.names_folders)
        field_add(*key, "folder",
                  strlist_pack(arena, STRLIST(compile->folder, compile->logical_folder)),
                  compile->logical_folder);
    if (files) {
        TRY(answers_digest(compile, files, &answers));
        field_add(*key, "headers", (Bytes){answers, strlen(answers)},
                  headers_describe(arena, files));
    }
    return oncecache_key_finish(*key);
}
