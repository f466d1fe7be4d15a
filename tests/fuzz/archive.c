/* An archive, on its way in. Whatever is handed on must be fit to publish. */
#include <sys/mman.h>

#include "base/text.h"
#include "client/cli/archive/reader.h"
#include "tests/fuzz/fuzz.h"

static Status on_entry(void *context, const oncecache_key *key, oncecache_draft **handed,
                       uint64_t position) {
    const oncecache_draft *draft = *handed;

    (void)context, (void)position;
    assert(key->finished && draft->sealed);
    assert(parts_check_required(draft->required.parts, draft->required.payload->size) ==
           ONCECACHE_OK);
    return ONCECACHE_OK;
}

static void on_damage(void *context, const char *key, const char *name, const char *cause) {
    (void)context;
    assert((!key || text_is_word(key)) && text_is_clean(name) && *cause);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    AUTO(close) int fd = memfd_create("archive", 0);

    if (fd < 0 || !file_write_at(fd, data, size, 0))
        abort();
    (void)archive_read_entries(fd, &(ArchiveVisitor){on_entry, on_damage, NULL});
    return 0;
}
