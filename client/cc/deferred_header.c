#include "client/cc/deferred_header.h"

#include <fcntl.h>
#include <sys/file.h>

#include "base/clock.h"
#include "base/files.h"
#include "base/text.h"
#include "client/cc/execute.h"
#include "client/cc/manifest.h"
#include "client/cc/util/uncacheable.h"
#include "client/common/output.h"
#include "client/lib/entry.h"
#include "proto/digest.h"

#define STUB_FORMAT "oncecache deferred header 1"
/* Long enough for another process to build the header again. */
#define LOCK_WAIT_MS 30000
#define LOCK_RETRY_MS 10

/* A stub is a packed StrList. */
enum {
    AT_FORMAT,
    AT_DIGEST,
    AT_INPUTS,
    AT_NAME,
    AT_COMMAND
};

static const char *stub_path(Arena *arena, const char *precompiled) {
    return arena_format(arena, "%s.deferred", precompiled);
}

static const char *inputs_describe(CcContext *ctx) {
    return strlist_join(ctx->arena, (StrList){ctx->deps.digests, FIELD_COUNT}, " ");
}

static bool path_is_absent(const char *path) {
    struct stat file;

    return lstat(path, &file) < 0 && errno == ENOENT;
}

/* The command is repeated from another working folder, and must write nothing else. */
static bool command_can_be_repeated(const CompilerArgs *args) {
    return args->mode == MODE_HEADER && *args->source == '/' &&
           !(args->roles & (ROLES_DEPFILE | ROLES_DUMP)) &&
           str_equal(path_suffix(args->output), ".gch") &&
           strlen(args->output) == strlen(args->source) + strlen(".gch") &&
           str_starts_with(args->output, args->source);
}

/* An existing output is replaced as usual: another process may be compiling with it. */
bool deferred_header_is_allowed(const CcContext *ctx) {
    return ctx->defers_header && command_can_be_repeated(&ctx->args) &&
           path_is_absent(ctx->args.output);
}

bool deferred_header_has_stub(const CcContext *ctx) {
    return !path_is_absent(stub_path(ctx->arena, ctx->args.output));
}

Status deferred_header_write_stub(CcContext *ctx, const oncecache_entry *entry) {
    ProtobufCBinaryData digest = parts_find(entry->parts, ONCECACHE_EXECUTABLE)->sha256;
    char hex[DIGEST_HEX_SIZE];
    StrList words = {0};

    if (digest.len != DIGEST_SIZE)
        return error_set(ONCECACHE_E_PROTOCOL, "the daemon sent a hit without its digest");
    strlist_add_all(ctx->arena, &words,
                    STRLIST(STUB_FORMAT, hex_encode(hex, digest.data, DIGEST_SIZE),
                            inputs_describe(ctx), ctx->name ? ctx->name : ""));
    strlist_add_all(ctx->arena, &words, args_to_command(ctx->arena, &ctx->args, 0));
    Bytes packed = strlist_pack(ctx->arena, words);
    return output_replace(stub_path(ctx->arena, ctx->args.output), packed.data, packed.size, false);
}

/* Prepares the stub's command. SKIPPED if it would now make a header from other inputs. */
static Status header_context_make(const CcContext *ctx, const DeferredHeader *deferred,
                                  CcContext *header) {
    StrList stub = deferred->stub;

    *header = context_make(ctx->arena, ctx->client, (char **)stub.items + AT_COMMAND);
    header->name = stub.items[AT_NAME];
    header->defers_header = false;
    TRY(context_parse(header));
    if (!command_can_be_repeated(&header->args) ||
        !str_equal(header->args.source, deferred->source))
        return ONCECACHE_SKIPPED;
    TRY(dependencies_find(header));
    return str_equal(inputs_describe(header), stub.items[AT_INPUTS]) ? ONCECACHE_OK
                                                                     : ONCECACHE_SKIPPED;
}

void deferred_header_find(CcContext *ctx) {
    for (size_t i = 0; ctx->defers_header && ctx->args.mode != MODE_HEADER && i < ctx->args.count;
         i++) {
        const Argument *argument = &ctx->args.arguments[i];
        Bytes packed;
        if (!str_equal(argument->words.items[0], "-include"))
            continue;
        const char *path = arena_format(ctx->arena, "%s.gch", argument->value);
        if (!path_is_absent(path) ||
            arena_read_path(ctx->arena, stub_path(ctx->arena, path), &packed) < 0)
            return;
        StrList stub = strlist_unpack(ctx->arena, packed);
        if (stub.count <= AT_COMMAND || !str_equal(stub.items[AT_FORMAT], STUB_FORMAT) ||
            !str_equal(stub.items[AT_COMMAND], ctx->args.compiler))
            return;
        /* With no .gch, gcc would read the header's text as it is now. The stub must match that. */
        DeferredHeader deferred = {{path, stub.items[AT_DIGEST]}, argument->value, stub};
        if (header_context_make(ctx, &deferred, &(CcContext){0}) == ONCECACHE_OK)
            ctx->deferred = deferred;
        uncacheable_forget_reason();
        return;
    }
}

/* Gives up after a while, since the process that has the lock may be stopped. */
static bool lock_take(int fd) {
    struct timespec pause = timespec_from_ms(LOCK_RETRY_MS);
    uint64_t until = steady_ms() + LOCK_WAIT_MS;

    while (flock(fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK) {
        if (steady_ms() >= until)
            return false;
        nanosleep(&pause, NULL);
    }
    return true;
}

bool deferred_header_fetch(CcContext *ctx) {
    DeferredHeader deferred = ctx->deferred;
    CcContext header;

    if (!deferred.source)
        return false;
    ctx->deferred = (DeferredHeader){0};

    /* A second copy would replace the first under a compile, which could then not be stored. */
    AUTO(close) int lock = open(deferred.source, O_RDONLY | O_CLOEXEC);
    if (lock_take(lock) && path_is_absent(deferred.file.path) &&
        header_context_make(ctx, &deferred, &header) == ONCECACHE_OK)
        (void)result_get(&header);
    uncacheable_forget_reason();
    unlink(stub_path(ctx->arena, deferred.file.path));
    return true;
}
