#include "client/cli/units/compressed.h"

#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>
#include <zlib.h>
#include <zstd.h>

#include "proto/bounds.h"

static Status stream_expand(const Compressed *compressed, void *plain) {
    ByteSpan stream = compressed->stream;
    size_t size = compressed->plain_size;

    if (compressed->method == COMPRESSED_ZSTD) {
        size = ZSTD_decompress(plain, size, stream.data, stream.size);
        if (ZSTD_isError(size))
            return error_set(ONCECACHE_E_INVALID, "zstd says: %s", ZSTD_getErrorName(size));
    } else if (compressed->method == COMPRESSED_ZLIB) {
        int result = uncompress(plain, &size, stream.data, stream.size);
        if (result != Z_OK)
            return error_set(ONCECACHE_E_INVALID, "zlib says: %s", zError(result));
    } else {
        return error_set(ONCECACHE_E_INVALID, "method %u is not known", compressed->method);
    }
    if (size != compressed->plain_size)
        return error_set(ONCECACHE_E_INVALID, "it holds %zu bytes, and claims %" PRIu64, size,
                         compressed->plain_size);
    return ONCECACHE_OK;
}

static Status bundle_read(const Compressed *compressed, void *plain, char **architectures) {
    AUTO(oncecache_fatbin_free) oncecache_fatbin *inner = NULL;

    TRY(stream_expand(compressed, plain));
    TRY(oncecache_fatbin_new(plain, compressed->plain_size, &inner));
    *architectures = strdup(oncecache_fatbin_architectures(inner, 0));
    return *architectures ? ONCECACHE_OK : error_no_memory();
}

Status compressed_architectures(ByteSpan unit, char **architectures) {
    Compressed compressed;

    TRY(compressed_read(&unit, &compressed));
    if (compressed.plain_size == 0 || compressed.plain_size > PART_SIZE_MAX)
        return error_set(ONCECACHE_E_INVALID, "it claims to hold %" PRIu64 " bytes",
                         compressed.plain_size);

    /* Pages are taken only as they are written, so a false size costs nothing. */
    void *plain = mmap(NULL, compressed.plain_size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (plain == MAP_FAILED)
        return error_from_errno("cannot map %" PRIu64 " bytes", compressed.plain_size);
    Status status = bundle_read(&compressed, plain, architectures);
    munmap(plain, compressed.plain_size);
    return status;
}
