/* What a compile leaves: an output with fat binaries in it, messages, and a manifest. */
#include "client/cc/deps/depfile.h"
#include "client/cc/deps/directives.h"
#include "client/cc/deps/hidden_lookups.h"
#include "client/cc/manifest.h"
#include "client/cc/output/diagnostics.h"
#include "client/cc/output/path_scan.h"
#include "tests/fuzz/fuzz.h"

static void manifest_try(Arena *arena, Bytes packed) {
    Manifest first, second;

    if (!manifest_unpack(arena, packed, &first))
        return;
    assert(manifest_unpack(arena, manifest_pack(arena, &first), &second));
    assert(second.deps.flags == first.deps.flags);
    assert(second.deps.paths.count == first.deps.paths.count);
    assert(second.query_log.count == first.query_log.count);

    Roots roots = {arena, STRLIST("/a", "/b")};
    const char *depfile = depfile_decode(&roots, &first.deps);
    assert(!depfile || !strchr(depfile, ROOT_MARK));
    (void)depfile_can_move(arena, &first.deps);
}

static void directives_try(Arena *arena, Bytes source) {
    Bytes text = source_join_lines(arena, source);
    MacroTable macros = {arena};
    Directive directive;

    assert(text.size <= source.size && !memchr(text.data, '\r', text.size));
    (void)source_has_dependency_pragma(text);
    (void)directives_may_be_hidden(text);
    for (Bytes rest = text, path; directive_next(text, &rest, &directive);) {
        if (directive_path_read(&directive, &path))
            assert(path.data + path.size <= directive.whole.data + directive.whole.size);
        macros_add_directive(&macros, directive.name, directive.operands);
    }
    assert(!macros_may_hide_lookup(&macros) || bytes_contain(text, "__has_") ||
           bytes_contain(text, "##") || bytes_contain(text, "%:%:"));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    AUTO(arena_clear) Arena arena = {0};
    Bytes bytes = {(const char *)data, size};
    PathScanner scanner = {&arena, output_unpack(&arena, bytes)};
    PathScanner without = {&arena, output_unpack_without_line_tables(&arena, bytes)};

    assert(without.output.count > 0 || without.output.undecodable || bytes_contain(bytes, "ELF"));
    assert(path_scanner_has_path(&scanner, "/a/k.cu") == path_scanner_has(&scanner, "/a/k.cu"));
    assert(path_scanner_has_module_id(&scanner, "k.cu") || !bytes_contain(bytes, "_4_k_cu_"));
    assert(!path_scanner_has_random_module_id(&scanner, "k.cu") ||
           path_scanner_has(&scanner, "_cu_"));
    /* Paths of equal length leave the length alone. */
    assert(diagnostics_rewrite_paths(&arena, bytes, STRLIST("/a/k.cu", "k.h"),
                                     STRLIST("/b/k.cu", "j.h"))
               .size == size);
    manifest_try(&arena, bytes);
    directives_try(&arena, bytes);
    return 0;
}
