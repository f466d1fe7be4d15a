/*
 * A command line has a few manifest slots, each an auxiliary entry, and a lookup tries them in
 * order:
 *
 * 1. If the slot holds a manifest whose queries all have the same results, use it.
 * 2. If the slot is empty, take its lease, scan, and publish the manifest. Concurrent callers wait
 *    on that lease, so only one of them runs the probes.
 * 3. If every slot is stale, scan and replace the last one.
 *
 * A manifest that is damaged or cannot be published costs only another scan.
 */
#include "client/cc/manifest.h"

#include <assert.h>

#include "base/files.h"
#include "client/cc/args/environment.h"
#include "client/cc/deps/depscan.h"
#include "client/cc/util/aux_entries.h"

/*
 * A stored manifest is a packed StrList: the flags, the folder, HOME, the digest of duplicates, the
 * dependency file, the digest and text of each field, the number of paths, the paths, and then each
 * query with its result.
 */
enum {
    AT_FLAGS,
    AT_FOLDER,
    AT_HOME,
    AT_DUPLICATES,
    AT_DEPFILE,
    AT_FIELDS,
    AT_PATH_COUNT = AT_FIELDS + 2 * FIELD_COUNT,
    AT_PATHS,
};

Bytes manifest_pack(Arena *arena, const Manifest *manifest) {
    const Dependencies *deps = &manifest->deps;
    StrList words = {0};

    assert(manifest->queries.count == manifest->results.count);
    strlist_add_all(arena, &words,
                    STRLIST(arena_format(arena, "%u", deps->flags), manifest->folder,
                            manifest->home, manifest->duplicates, deps->depfile));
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

    *manifest = (Manifest){.folder = words.items[AT_FOLDER],
                           .home = words.items[AT_HOME],
                           .duplicates = words.items[AT_DUPLICATES]};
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

/* Several per command line, for headers that alternate between versions or differ by folder. */
#define MANIFEST_SLOTS 4

typedef struct ManifestSlot {
    oncecache_key *key;
    oncecache_entry *entry;
    oncecache_lease *lease;
} ManifestSlot;

static void slot_clear_cleanup(ManifestSlot *slot) {
    oncecache_lease_free(slot->lease);
    oncecache_entry_free(slot->entry);
    oncecache_key_free(slot->key);
    *slot = (ManifestSlot){0};
}

/* Identifies this boot of this machine, outside which a manifest is not valid. Empty if unknown. */
static const char *boot_id(void) {
    static char id[BOOT_ID_SIZE];
    return *id || boot_id_read(id) ? id : "";
}

/*
 * Collects everything other than files that the probes depend on. The boot id is in the key in
 * place of the CPU's features, which cannot change without a reboot.
 */
static Status key_parts_collect(CcContext *ctx, StrList *key_parts) {
    const CompilerArgs *args = &ctx->args;
    const char *source;

    TRY(snapshot_query(&ctx->named_files, QUERY_CONTENTS, args->source, &source));
    StrList command =
        args_to_command(ctx->arena, args, ROLE_OUTPUT | ROLE_DEPFILE_PATH | ROLES_DUMP);
    strlist_add_all(ctx->arena, key_parts,
                    STRLIST(boot_id(), source,
                            args_depfile_has_placeholder(args)    ? DEPFILE_TARGET
                            : args_output_is_depfile_target(args) ? args->output
                                                                  : "",
                            arena_format(ctx->arena, "%zu", command.count)));
    strlist_add_all(ctx->arena, key_parts, command);
    strlist_add_all(ctx->arena, key_parts, environment_for_probes(ctx->arena));
    return ONCECACHE_OK;
}

static Status slot_fetch(CcContext *ctx, StrList key_parts, int number, ManifestSlot *slot) {
    StrList numbered = {0};

    slot_clear_cleanup(slot);
    strlist_add(ctx->arena, &numbered, arena_format(ctx->arena, "%d", number));
    strlist_add_all(ctx->arena, &numbered, key_parts);
    TRY(aux_key_make(ctx->arena, ".manifest", ctx->args.source, "", numbered, &slot->key));
    return oncecache_fetch(ctx->client, slot->key, ONCECACHE_WAIT_DEFAULT, &slot->entry,
                           &slot->lease);
}

static const char *home_get(void) {
    const char *home = getenv("HOME");
    return home && *home ? home : "/";
}

static bool manifest_verify(CcContext *ctx, const Manifest *manifest) {
    FsSnapshot snapshot = {ctx->arena, ctx->client};
    const char *duplicates;

    if ((*manifest->folder && !str_equal(manifest->folder, ctx->folder)) ||
        (*manifest->home && !str_equal(manifest->home, home_get())))
        return false;
    for (size_t i = 0; i < manifest->queries.count; i++) {
        const char *query = manifest->queries.items[i], *result;
        if (snapshot_query(&snapshot, (QueryKind)query[0], query + 1, &result) < 0 ||
            !str_equal(result, manifest->results.items[i]))
            return false;
    }
    if (snapshot_digest_duplicates(&snapshot, &duplicates) < 0 ||
        !str_equal(duplicates, manifest->duplicates))
        return false;
    ctx->deps = manifest->deps;
    ctx->probed_files = snapshot;
    return true;
}

/*
 * Compiler drivers resolve the source's absolute path, only to compare it with the output's. A
 * component that was not a link had no effect, and keeping its query would make the manifest
 * invalid once this working folder is removed.
 */
static bool query_is_irrelevant(const CcContext *ctx, const char *query, const char *result) {
    return !(ctx->deps.flags & DEP_CWD_SPECIFIC) && str_equal(result, RESULT_NO_LINK) &&
           str_starts_with(query + 1, ctx->folder);
}

static Bytes manifest_make(const CcContext *ctx, const char *duplicates) {
    StrList queries = ctx->probed_files.queries.list;
    Manifest manifest = {ctx->deps, ctx->deps.flags & DEP_CWD_SPECIFIC ? ctx->folder : "", "",
                         duplicates};

    for (size_t i = 0; i < queries.count; i++) {
        const char *result = ctx->probed_files.results[i].text;
        if (query_is_irrelevant(ctx, queries.items[i], result))
            continue;
        /* The compiler may have come to this path through HOME, which is not in the key. */
        if (str_starts_with(queries.items[i] + 1, home_get()))
            manifest.home = home_get();
        strlist_add(ctx->arena, &manifest.queries, queries.items[i]);
        strlist_add(ctx->arena, &manifest.results, result);
    }
    return manifest_pack(ctx->arena, &manifest);
}

static Status scan_and_publish(CcContext *ctx, const ManifestSlot *slot) {
    Failure outcome;
    const char *duplicates;

    failure_keep(&outcome, depscan_run(&ctx->args, ctx->folder, &ctx->probed_files, &ctx->deps));
    /* The manifest's key has the source's digest from before the probes ran. */
    if (outcome.status >= 0)
        failure_keep(&outcome, snapshot_recheck(&ctx->named_files));
    if (outcome.status >= 0 && *boot_id() && !(ctx->deps.flags & DEP_NO_MANIFEST) &&
        snapshot_digest_duplicates(&ctx->probed_files, &duplicates) >= 0)
        aux_publish(ctx->client, slot->key, slot->lease, slot->entry,
                    manifest_make(ctx, duplicates));
    /* An empty manifest lets all waiters scan at once, instead of taking the lease in turn. */
    else if (slot->lease)
        aux_publish(ctx->client, slot->key, slot->lease, NULL, (Bytes){"", 0});
    return failure_raise(&outcome);
}

Status dependencies_find(CcContext *ctx) {
    AUTO(slot_clear) ManifestSlot slot = {0};
    StrList key_parts = {0};
    Manifest manifest;

    TRY(key_parts_collect(ctx, &key_parts));
    for (int number = 0; number < MANIFEST_SLOTS; number++) {
        TRY(slot_fetch(ctx, key_parts, number, &slot));
        if (oncecache_lease_cache_unavailable(slot.lease))
            return STATUS_NO_DAEMON;
        if (slot.lease ||
            !manifest_unpack(ctx->arena, entry_bytes(slot.entry, ONCECACHE_EXECUTABLE), &manifest))
            break;
        if (manifest_verify(ctx, &manifest))
            return ONCECACHE_OK;
    }
    return scan_and_publish(ctx, &slot);
}
