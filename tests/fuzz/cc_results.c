/* What a compile leaves: an output with fat binaries in it, messages, and a manifest. */
#include "client/cc/manifest/manifest.h"
#include "client/cc/output/path_scan.h"
#include "tests/fuzz/fuzz.h"

static void manifest_try(Arena *arena, Bytes packed) {
    Manifest first, second;

    if (!manifest_unpack(arena, packed, &first))
        return;
    assert(manifest_unpack(arena, manifest_pack(arena, &first), &second));
    assert(second.survey.traits == first.survey.traits);
    assert(second.survey.paths.count == first.survey.paths.count);
    assert(second.questions.count == first.answers.count);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    AUTO(arena_clear) Arena arena = {0};
    Bytes bytes = {(const char *)data, size};
    Haystack haystack = haystack_make(&arena, bytes);

    assert(haystack_has_path(&haystack, "/a/k.cu") == haystack_has(&haystack, "/a/k.cu"));
    assert(haystack_has_module_id(&haystack, "k.cu") || !bytes_contain(bytes, "_4_k_cu_"));
    assert(!haystack_has_random_module_id(&haystack, "k.cu") || haystack_has(&haystack, "_cu_"));
    /* Paths of equal length leave the length alone. */
    assert(
        messages_relocate(&arena, bytes, WORDS("/a/k.cu", "k.h"), WORDS("/b/k.cu", "j.h")).size ==
        size);
    manifest_try(&arena, bytes);
    return 0;
}
