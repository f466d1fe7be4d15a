#include "client/cc/verify.h"

#include <ctype.h>
#include <elf.h>
#include <stdio.h>
#include <string.h>

#include "client/cc/location.h"
#include "client/cc/output/path_scan.h"
#include "client/cc/util/aux_entries.h"
#include "client/cc/util/uncacheable.h"

/* As in tmpxft_00003761_00000000-6_k.cudafe1.cpp, where the first number is nvcc's process id. */
#define TEMPORARY_PREFIX "tmpxft_"
#define PROCESS_ID_DIGITS 8

bool hit_should_verify(const CcContext *ctx, const oncecache_key *key) {
    if (!oncecache_should_verify(ctx->client, key))
        return false;
    if (ctx->args.mode != MODE_HEADER)
        return true;
    /* A fresh copy would also cost every compile that uses the header its hit. */
    (void)oncecache_count_unverified(ctx->client, "cc.precompiled_header");
    return false;
}

static Bytes output_mask(const CcContext *ctx, Bytes output) {
    if (ctx->args.family != FAMILY_NVCC)
        return output;

    char *copy = arena_copy(ctx->arena, output.data, output.size), *end = copy + output.size;
    for (char *at = copy;
         (at = memmem(at, (size_t)(end - at), TEMPORARY_PREFIX, strlen(TEMPORARY_PREFIX)));) {
        at += strlen(TEMPORARY_PREFIX);
        memset(at, '0', MIN((size_t)(end - at), PROCESS_ID_DIGITS));
    }
    return (Bytes){copy, output.size};
}

/* Drops every digit and hex letter of a symbol that has a module id, whose length varies too. */
static void symbol_write(FILE *out, Bytes symbol, const char *id_middle) {
    bool has_id = bytes_contain(symbol, id_middle);

    for (size_t i = 0; i < symbol.size; i++)
        if (!has_id || !isxdigit((uint8_t)symbol.data[i]))
            fputc(symbol.data[i], out);
    fputc('\n', out);
}

static void piece_write(FILE *out, Piece piece, const char *id_middle) {
    const char *at = piece.bytes.data, *end = at + piece.bytes.size;

    symbol_write(out, (Bytes){piece.name, strlen(piece.name)}, id_middle);
    if (str_matches(piece.name, ".strtab .shstrtab")) {
        for (size_t size; at < end; at += size + 1)
            symbol_write(out, (Bytes){at, size = strnlen(at, (size_t)(end - at))}, id_middle);
    } else if (str_matches(piece.name, ".symtab .nv.merc.symtab")) {
        /* Without the offset of each symbol's name, which comes first. */
        for (; (size_t)(end - at) >= sizeof(Elf64_Sym); at += sizeof(Elf64_Sym))
            fwrite(at + sizeof(Elf64_Word), sizeof(Elf64_Sym) - sizeof(Elf64_Word), 1, out);
    } else {
        fwrite(at, 1, piece.bytes.size, out);
    }
}

/*
 * nvcc's output without the two things that a hit may have from another folder: its line tables,
 * and the module id in a cubin's symbols. Returns the output itself if that cannot be made.
 */
static Bytes output_without_location(const CcContext *ctx, Bytes output) {
    const char *id_middle = module_id_middle(ctx->arena, ctx->args.source);
    Unpacked unpacked = output_unpack_without_line_tables(ctx->arena, output);
    AUTO(free) char *text = NULL;
    size_t size = 0;
    FILE *out = unpacked.undecodable ? NULL : open_memstream(&text, &size);

    if (!out)
        return output;
    for (size_t i = 0; i < unpacked.count; i++)
        piece_write(out, unpacked.pieces[i], id_middle);
    return fclose(out) == 0 ? (Bytes){arena_copy(ctx->arena, text, size), size} : output;
}

static Bytes output_comparable(const CcContext *ctx, Bytes output) {
    bool may_be_from_elsewhere = ctx->args.family == FAMILY_NVCC &&
                                 ((ctx->deps.flags & DEP_LINE_TABLES) || !module_id_matters(ctx));

    return output_mask(ctx, may_be_from_elsewhere ? output_without_location(ctx, output) : output);
}

/*
 * With gold, the names of temporary files change the library. lld and mold hash the symbol table
 * into the build id, which matters for nvcc, whose objects name such a file. Each linker signs its
 * output.
 */
static bool link_varies(const CcContext *ctx, Bytes library) {
    return bytes_contain(library, ".note.gnu.gold-version") ||
           (ctx->args.family == FAMILY_NVCC &&
            (bytes_contain(library, "LLD ") || bytes_contain(library, "compatible with GNU ld")));
}

/* Why two correct compiles may give different outputs even after masking, or NULL. */
static const char *variation_reason(const CcContext *ctx, Bytes fresh) {
    if (ctx->args.roles & ROLE_DUMP)
        return "cc.intermediate_files";
    if (ctx->args.mode == MODE_SHARED && link_varies(ctx, fresh))
        return "cc.linker";
    if (ctx->args.family != FAMILY_NVCC)
        return NULL;

    /* The length of the paths in the line tables moves all that the linker puts after them. */
    if (ctx->args.mode == MODE_SHARED && (ctx->deps.flags & DEP_LINE_TABLES))
        return "cc.debug_info";

    PathScanner scanner = {ctx->arena, output_unpack(ctx->arena, fresh)};
    if (path_scanner_has(&scanner, ".debug_info") && path_scanner_has(&scanner, TEMPORARY_PREFIX))
        return "cc.debug_info";
    return module_id_matters(ctx) && path_scanner_has_process_id(&scanner, ctx->args.source)
               ? UNCACHEABLE_RANDOM_NAMES
               : NULL;
}

static void versions_compare(const CcContext *ctx, const oncecache_key *key,
                             const oncecache_entry *entry, Bytes cached, Bytes fresh) {
    (void)oncecache_compare(ctx->client, key, oncecache_entry_id(entry), cached.data, cached.size,
                            fresh.data, fresh.size);
}

void hit_verify_output(const CcContext *ctx, const oncecache_key *key, const oncecache_entry *entry,
                       Bytes fresh) {
    Bytes cached = entry_bytes(entry, ONCECACHE_EXECUTABLE);
    Bytes before = output_comparable(ctx, cached), after = output_comparable(ctx, fresh);

    if (before.size == after.size && memcmp(before.data, after.data, after.size) == 0) {
        versions_compare(ctx, key, entry, before, after);
        return;
    }
    const char *reason = variation_reason(ctx, fresh);
    if (reason)
        (void)oncecache_count_unverified(ctx->client, reason);
    else /* The real files are kept, so that the user can disassemble them. */
        versions_compare(ctx, key, entry, cached, fresh);
}

void hit_verify_failure(const CcContext *ctx, const oncecache_key *key,
                        const oncecache_entry *entry, Bytes messages) {
    const char *failure = arena_format(ctx->arena, "The compile failed: %s", messages.data);

    versions_compare(ctx, key, entry, entry_bytes(entry, ONCECACHE_EXECUTABLE),
                     (Bytes){failure, strlen(failure)});
}
