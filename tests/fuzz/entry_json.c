/* An archive's entry.json, which its checksum would keep the archive's fuzzer from reaching. */
#include <string.h>

#include "client/cli/archive/entry_json.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    AUTO(oncecache_draft_free) oncecache_draft *draft = NULL;
    AUTO(oncecache_key_free) oncecache_key *key = NULL;
    char hex[DIGEST_HEX_SIZE] = "";

    memset(hex, 'a', sizeof hex - 1);
    if (oncecache_draft_new(&draft) < 0 ||
        oncecache_draft_add(draft, ONCECACHE_EXECUTABLE, "code", 4) < 0)
        abort();
    if (entry_json_apply((const char *)data, size, hex, draft, &key) == ONCECACHE_OK)
        assert(strcmp(key->hex, hex) == 0 && draft->required.parts.count == 1);
    return 0;
}
