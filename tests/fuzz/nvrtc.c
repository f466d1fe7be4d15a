/* What the NVRTC cache parses: a compile's options, and a manifest. */
#include "client/nvrtc/manifest.h"
#include "client/nvrtc/options.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    AUTO(arena_clear) Arena arena = {0};
    Bytes bytes = {(const char *)data, size};
    Manifest first, second;
    Options options;

    if (options_parse(&arena, strlist_unpack(&arena, bytes), &options) >= 0)
        assert(*options.target && (options.names_folders || !options.has_line_tables));
    if (manifest_decode(&arena, bytes, &first)) {
        assert(manifest_decode(&arena, manifest_encode(&arena, &first), &second));
        assert(second.queries.count == first.queries.count);
        assert(second.variables.count == first.variables.count);
    }
    return 0;
}
