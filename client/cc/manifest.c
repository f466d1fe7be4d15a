/*
 * A command line has a few manifest slots, each an auxiliary entry, and a lookup tries them in
 * order:
 *
 * 1. If the slot holds a manifest whose queries all have the same results, use it.
 * 2. If that manifest is tied to roots at other paths, add our paths for those roots to the key,
 *    and start again. So any number of folders can each have a manifest of their own.
 * 3. If the slot is empty, take its lease, scan, and publish the manifest. Concurrent callers wait
 *    on that lease, so only one of them runs the probes.
 * 4. If every slot is stale, scan and replace the last one.
 *
 * A manifest that is damaged or cannot be published costs only another scan.
 */
#include "client/cc/manifest.h"

#include <inttypes.h>

#include "client/cc/args/environment.h"
#include "client/cc/deferred_header.h"
#include "client/cc/deps/depfile.h"
#include "client/cc/deps/depscan.h"
#include "client/cc/deps/query_log.h"
#include "client/cc/util/aux_entries.h"

/* In the key. Increase it whenever the contents of a manifest change. */
#define MANIFEST_FORMAT "manifest 4"

/* A stored manifest is a packed StrList of these words, then the paths, then the query log. */
enum {
    AT_FLAGS,
    AT_TIED_ROOTS,
    AT_TIED_PATHS,
    AT_FOLDER,
    AT_RELATION,
    AT_HOME,
    AT_DUPLICATES,
    AT_DEPFILE,
    AT_FIELDS, /* the digest and the text of each */
    AT_PATH_COUNT = AT_FIELDS + 2 * FIELD_COUNT,
    AT_PATHS,
};

/* As the relation, in a manifest that is valid wherever the working folder is. */
#define ANY_RELATION "any"

Bytes manifest_pack(Arena *arena, const Manifest *manifest) {
    const Dependencies *deps = &manifest->deps;
    StrList words = {0};

    strlist_add_all(arena, &words,
                    STRLIST(arena_format(arena, "%u", deps->flags),
                            arena_format(arena, "%" PRIu64, deps->tied_roots), manifest->tied_paths,
                            manifest->folder, manifest->relation, manifest->home,
                            manifest->duplicates, deps->depfile));
    for (DepField field = 0; field < FIELD_COUNT; field++)
        strlist_add_all(arena, &words, STRLIST(deps->digests[field], deps->texts[field]));
    strlist_add(arena, &words, arena_format(arena, "%zu", deps->paths.count));
    strlist_add_all(arena, &words, deps->paths);
    strlist_add_all(arena, &words, manifest->query_log);
    return strlist_pack(arena, words);
}

bool manifest_unpack(Arena *arena, Bytes packed, Manifest *manifest) {
    StrList words = strlist_unpack(arena, packed);
    Dependencies *deps = &manifest->deps;

    if (words.count < AT_PATHS)
        return false;
    size_t path_count = strtoul(words.items[AT_PATH_COUNT], NULL, 10);
    if (path_count == 0 || path_count > words.count - AT_PATHS)
        return false;

    *manifest = (Manifest){
        .tied_paths = words.items[AT_TIED_PATHS],
        .folder = words.items[AT_FOLDER],
        .relation = words.items[AT_RELATION],
        .home = words.items[AT_HOME],
        .duplicates = words.items[AT_DUPLICATES],
        .query_log = {words.items + AT_PATHS + path_count, words.count - AT_PATHS - path_count},
    };
    deps->flags = (unsigned)strtoul(words.items[AT_FLAGS], NULL, 10);
    deps->tied_roots = strtoull(words.items[AT_TIED_ROOTS], NULL, 10);
    deps->depfile = words.items[AT_DEPFILE];
    deps->paths = (StrList){words.items + AT_PATHS, path_count};
    for (DepField field = 0; field < FIELD_COUNT; field++) {
        deps->digests[field] = words.items[AT_FIELDS + 2 * field];
        deps->texts[field] = words.items[AT_FIELDS + 2 * field + 1];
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

/*
 * Collects everything other than files that the probes depend on. The boot id is in the key in
 * place of the CPU's features, which cannot change without a reboot.
 */
static Status key_parts_collect(CcContext *ctx, StrList *key_parts) {
    const CompilerArgs *args = &ctx->args;
    const char *source;

    TRY(snapshot_query(&ctx->named_files, QUERY_CONTENTS, args->source, &source));
    StrList command =
        roots_encode_command(&ctx->roots, args, ROLE_OUTPUT | ROLE_DEPFILE_PATH | ROLES_DUMP);
    const char *target = args_depfile_has_placeholder(args) ? DEPFILE_TARGET
                         : args_output_is_depfile_target(args)
                             ? roots_encode(&ctx->roots, ROOTS_ALL, args->output)
                             : "";
    strlist_add_all(
        ctx->arena, key_parts,
        STRLIST(host_boot_id(), source, target,
                arena_format(ctx->arena, "%zu %zu", ctx->roots.folders.count, command.count)));
    strlist_add_all(ctx->arena, key_parts, command);
    strlist_add_all(ctx->arena, key_parts, environment_for_probes(ctx->arena));
    return ONCECACHE_OK;
}

/* The paths of the roots in `set`, each in its place among all the roots. */
static const char *roots_describe(const Roots *roots, RootSet set) {
    StrList paths = {0};

    for (size_t i = 0; i < roots->folders.count; i++)
        strlist_add(roots->arena, &paths, set & ROOT_BIT(i) ? roots->folders.items[i] : "");
    return strlist_join(roots->arena, paths, ":");
}

static Status slot_fetch(CcContext *ctx, StrList key_parts, RootSet in_key, int number,
                         ManifestSlot *slot) {
    StrList numbered = {0};

    slot_clear_cleanup(slot);
    strlist_add_all(ctx->arena, &numbered,
                    STRLIST(MANIFEST_FORMAT, arena_format(ctx->arena, "%d", number),
                            roots_describe(&ctx->roots, in_key)));
    strlist_add_all(ctx->arena, &numbered, key_parts);
    TRY(aux_key_make(ctx->arena, ".manifest", ctx->args.source, "", numbered, &slot->key));
    return oncecache_fetch(ctx->client, slot->key, ONCECACHE_WAIT_DEFAULT, &slot->entry,
                           &slot->lease);
}

static const char *home_get(void) {
    const char *home = getenv("HOME");
    return home && *home ? home : "/";
}

static bool manifest_suits_place(const CcContext *ctx, const Manifest *manifest) {
    return (!*manifest->folder || str_equal(manifest->folder, ctx->folder)) &&
           (!*manifest->home || str_equal(manifest->home, home_get())) &&
           (str_equal(manifest->relation, ANY_RELATION) ||
            str_equal(manifest->relation, roots_relation(&ctx->roots, ctx->folder)));
}

static bool manifest_verify(CcContext *ctx, const Manifest *manifest) {
    FsSnapshot snapshot = {ctx->arena, ctx->client, .assumed = ctx->deferred.file};
    Dependencies deps = manifest->deps;
    const char *duplicates;

    if (!manifest_suits_place(ctx, manifest) ||
        !query_log_check(manifest->query_log, &ctx->roots, ~deps.tied_roots, &snapshot) ||
        snapshot_digest_duplicates(&snapshot, &duplicates) < 0 ||
        !str_equal(duplicates, manifest->duplicates) ||
        !(deps.depfile = depfile_decode(&ctx->roots, &manifest->deps)))
        return false;
    for (size_t i = 0; i < deps.paths.count; i++)
        if (!(deps.paths.items[i] = roots_decode(&ctx->roots, deps.paths.items[i])))
            return false;
    ctx->deps = deps;
    ctx->probed_files = snapshot;
    return true;
}

static Bytes manifest_make(const CcContext *ctx, StrList query_log, const char *duplicates) {
    const Roots *roots = &ctx->roots;
    RootSet movable = ~ctx->deps.tied_roots;
    Manifest manifest = {
        .deps = ctx->deps,
        .tied_paths = roots_describe(roots, ctx->deps.tied_roots),
        .folder = ctx->deps.flags & DEP_CWD_SPECIFIC ? ctx->folder : "",
        /* A path in a root may have been made from a relative one. */
        .relation = snapshot_has_relative_path(&ctx->probed_files)
                        ? roots_relation(roots, ctx->folder)
                        : ANY_RELATION,
        /* The compiler may have come to a path through HOME, which is not in the key. */
        .home = query_log_has_prefix(query_log, home_get()) ? home_get() : "",
        .duplicates = duplicates,
        .query_log = query_log,
    };

    manifest.deps.depfile = depfile_encode(roots, movable, &ctx->deps);
    manifest.deps.paths = (StrList){0};
    for (size_t i = 0; i < ctx->deps.paths.count; i++)
        strlist_add(ctx->arena, &manifest.deps.paths,
                    roots_encode(roots, movable, ctx->deps.paths.items[i]));
    return manifest_pack(ctx->arena, &manifest);
}

static Status scan_and_publish(CcContext *ctx, const ManifestSlot *slot) {
    Failure outcome;
    StrList query_log = {0};
    const char *duplicates;

    deferred_header_fetch(ctx);
    failure_keep(&outcome, depscan_run(&ctx->args, &ctx->roots, ctx->folder, &ctx->probed_files,
                                       &ctx->deps, &query_log));
    /* The manifest's key has the source's digest from before the probes ran. */
    if (outcome.status >= 0)
        failure_keep(&outcome, snapshot_recheck(&ctx->named_files));
    if (outcome.status >= 0 && *host_boot_id() && query_log.count > 0 &&
        snapshot_digest_duplicates(&ctx->probed_files, &duplicates) >= 0)
        aux_publish(ctx->client, slot->key, slot->lease, slot->entry,
                    manifest_make(ctx, query_log, duplicates));
    /* An empty manifest lets all waiters scan at once, instead of taking the lease in turn. */
    else if (slot->lease)
        aux_publish(ctx->client, slot->key, slot->lease, NULL, (Bytes){"", 0});
    return failure_raise(&outcome);
}

Status dependencies_find(CcContext *ctx) {
    AUTO(slot_clear) ManifestSlot slot = {0};
    StrList key_parts = {0};
    RootSet in_key = 0;
    Manifest manifest;

    TRY(key_parts_collect(ctx, &key_parts));
    for (int number = 0; number < MANIFEST_SLOTS;) {
        TRY(slot_fetch(ctx, key_parts, in_key, number++, &slot));
        if (oncecache_lease_cache_unavailable(slot.lease))
            return STATUS_NO_DAEMON;
        if (slot.lease ||
            !manifest_unpack(ctx->arena, entry_bytes(slot.entry, ONCECACHE_EXECUTABLE), &manifest))
            break;
        RootSet tied = manifest.deps.tied_roots;
        if (str_equal(manifest.tied_paths, roots_describe(&ctx->roots, tied))) {
            if (manifest_verify(ctx, &manifest))
                return ONCECACHE_OK;
        } else if (tied & ~in_key) {
            in_key |= tied;
            number = 0;
        }
    }
    return scan_and_publish(ctx, &slot);
}
