/* Fat binaries, alone and inside ELF files and archives. */
#include <string.h>

#include "base/text.h"
#include "client/cli/units/scan.h"
#include "client/lib/fatbin/fatbin.h"
#include "tests/fuzz/fuzz.h"

/* What a unit is does not depend on what follows it, nor on whether its size is known. */
static Status unit_check(void *context, const FoundUnit *unit) {
    const ByteSpan *file = context;
    AUTO(oncecache_fatbin_free) oncecache_fatbin *alone = NULL;
    uint8_t digest[DIGEST_SIZE];

    assert(span_require(*file, unit->offset, unit->size, "a unit") == ONCECACHE_OK);
    assert(text_is_clean(unit->architectures) && (!unit->member || text_is_clean(unit->member)));

    AUTO(free) void *copy = malloc(unit->size);
    assert(copy);
    memcpy(copy, file->data + unit->offset, unit->size);
    assert(oncecache_fatbin_from_pointer(copy, &alone) == ONCECACHE_OK);
    assert(oncecache_fatbin_digest(alone, 0, digest) == ONCECACHE_OK);
    assert(memcmp(digest, unit->digest, DIGEST_SIZE) == 0);
    return ONCECACHE_OK;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    AUTO(free) uint8_t *image = size > 0 ? malloc(size) : NULL;

    if (!image)
        return 0;
    memcpy(image, data, size);
    if (units_scan(image, size, unit_check, &(ByteSpan){image, size}) < 0)
        assert(text_is_set(error_message()) && text_is_clean(error_message()));
    return 0;
}
