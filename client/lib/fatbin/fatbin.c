/*
 * The oncecache_fatbin API. It splits a section into units, or follows the pointer that a program
 * registers at start-up, and adds the units to a key. Each format's parser (cuda.c, hip.c) finds
 * where its unit ends. Units point into the caller's memory, and a malformed one fails the whole
 * call.
 */
#include "client/lib/fatbin/fatbin.h"

#include <inttypes.h>
#include <string.h>

#include "base/vector.h"
#include "client/lib/key.h"

typedef struct Unit {
    ByteSpan bytes;
    const FatbinFormat *format;
    char *architectures; /* each after a space */
} Unit;

struct oncecache_fatbin {
    Vector units; /* of Unit */
};

/* __fatBinC_Wrapper_t of CUDA's fatbinary_section.h. HIP's is the same but for its magic. */
typedef struct Wrapper {
    uint32_t magic, version;
    const void *data;
    const void *const *prelinked; /* ends with NULL; only in WRAPPER_LINKED */
} Wrapper;

#define WRAPPER_MAGIC_CUDA 0x466243b1
#define WRAPPER_MAGIC_HIP 0x48495046
#define WRAPPER_PLAIN 1
#define WRAPPER_LINKED 2

/* NULL past the last one. */
static Unit *unit_at(const oncecache_fatbin *fatbin, size_t index) {
    return fatbin && index < fatbin->units.count ? (Unit *)fatbin->units.items + index : NULL;
}

Status span_require(ByteSpan span, uint64_t offset, uint64_t size, const char *what) {
    if (offset > span.size || size > span.size - offset)
        return error_set(ONCECACHE_E_INVALID, "%s is cut short: %" PRIu64 " of %" PRIu64 " bytes",
                         what, span.size - MIN(offset, span.size), size);
    return ONCECACHE_OK;
}

const FatbinFormat *fatbin_format_of(ByteSpan span) {
    static const FatbinFormat *const formats[] = {&cuda_format, &hip_format,
                                                  &hip_compressed_format};

    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        size_t length = strlen(formats[i]->magic);
        /*
         * Not memcmp(), which may read past a difference: with a bare pointer, the real size is
         * unknown.
         */
        if (span.size >= length && strncmp((const char *)span.data, formats[i]->magic, length) == 0)
            return formats[i];
    }
    return NULL;
}

static Status unit_read(Unit *unit) {
    size_t length;
    FILE *architectures = open_memstream(&unit->architectures, &length);

    if (!architectures)
        return error_no_memory();
    Status status = unit->format->read(&unit->bytes, architectures);
    bool failed = ferror(architectures);
    if (fclose(architectures) != 0 || failed || !unit->architectures)
        return error_no_memory();
    return status;
}

/* Adds the unit that starts at `*offset`, and advances `*offset` to its end. */
static Status fatbin_add(oncecache_fatbin *fatbin, ByteSpan span, size_t *offset) {
    ByteSpan rest = span_from(span, *offset);
    const FatbinFormat *format = fatbin_format_of(rest);

    if (!format)
        return error_set(ONCECACHE_E_INVALID, "no CUDA or HIP fat binary starts at byte %zu",
                         *offset);
    TRY(vector_append(&fatbin->units, &(Unit){.bytes = rest, .format = format}, sizeof(Unit)));
    Unit *unit = unit_at(fatbin, fatbin->units.count - 1);
    Status status = unit_read(unit);
    if (status < 0)
        return error_set(status, "the %s fat binary at byte %zu: %s", format->name, *offset,
                         error_message());
    *offset += unit->bytes.size;
    return ONCECACHE_OK;
}

oncecache_status oncecache_fatbin_new(const void *data, size_t size, oncecache_fatbin **out) {
    REQUIRE(out);
    *out = NULL;
    REQUIRE(data);
    AUTO(oncecache_fatbin_free) oncecache_fatbin *fatbin = calloc(1, sizeof *fatbin);
    ByteSpan span = {data, size};
    size_t offset = 0;

    if (!fatbin)
        return error_no_memory();
    do {
        TRY(fatbin_add(fatbin, span, &offset));
        /* Linkers pad each unit to its alignment: 8 bytes for CUDA, and a page for HIP. */
        while (offset < size && span.data[offset] == 0)
            offset++;
    } while (offset < size);
    *out = take(fatbin);
    return ONCECACHE_OK;
}

static Status fatbin_add_unsized(oncecache_fatbin *fatbin, const void *data) {
    REQUIRE(data);
    return fatbin_add(fatbin, (ByteSpan){data, PTRDIFF_MAX}, &(size_t){0});
}

static Status fatbin_add_wrapped(oncecache_fatbin *fatbin, const Wrapper *wrapper) {
    if (wrapper->version != WRAPPER_PLAIN && wrapper->version != WRAPPER_LINKED)
        return error_set(ONCECACHE_E_INVALID, "version %" PRIu32 " of the wrapper is not known",
                         wrapper->version);
    TRY(fatbin_add_unsized(fatbin, wrapper->data));
    /*
     * The linked unit may lack an image for the GPU, and the prelinked units' PTX then runs
     * instead.
     */
    if (wrapper->version == WRAPPER_LINKED)
        for (const void *const *next = wrapper->prelinked; next && *next; next++)
            TRY(fatbin_add_unsized(fatbin, *next));
    return ONCECACHE_OK;
}

oncecache_status oncecache_fatbin_from_pointer(const void *pointer, oncecache_fatbin **out) {
    REQUIRE(out);
    *out = NULL;
    REQUIRE(pointer);
    AUTO(oncecache_fatbin_free) oncecache_fatbin *fatbin = calloc(1, sizeof *fatbin);
    uint32_t magic;

    if (!fatbin)
        return error_no_memory();
    memcpy(&magic, pointer, sizeof magic);
    if (magic == WRAPPER_MAGIC_CUDA || magic == WRAPPER_MAGIC_HIP)
        TRY(fatbin_add_wrapped(fatbin, pointer));
    else
        TRY(fatbin_add_unsized(fatbin, pointer));
    *out = take(fatbin);
    return ONCECACHE_OK;
}

void oncecache_fatbin_free(oncecache_fatbin *fatbin) {
    if (!fatbin)
        return;
    for (size_t i = 0; i < fatbin->units.count; i++)
        free(unit_at(fatbin, i)->architectures);
    free(fatbin->units.items);
    free(fatbin);
}

const void *oncecache_fatbin_unit(const oncecache_fatbin *fatbin, size_t index, size_t *size) {
    const Unit *unit = unit_at(fatbin, index);

    if (size)
        *size = unit ? unit->bytes.size : 0;
    return unit ? unit->bytes.data : NULL;
}

const char *oncecache_fatbin_format(const oncecache_fatbin *fatbin, size_t index) {
    const Unit *unit = unit_at(fatbin, index);
    return unit ? unit->format->name : NULL;
}

const char *oncecache_fatbin_architectures(const oncecache_fatbin *fatbin, size_t index) {
    const Unit *unit = unit_at(fatbin, index);
    return unit ? unit->architectures + (unit->architectures[0] == ' ') : NULL;
}

oncecache_status oncecache_fatbin_digest(const oncecache_fatbin *fatbin, size_t index,
                                         uint8_t digest[ONCECACHE_KEY_SIZE]) {
    const Unit *unit = unit_at(fatbin, index);

    REQUIRE(digest);
    if (!unit)
        return error_set(ONCECACHE_E_INVALID, "the fat binary has no unit %zu", index);
    return digest_of(unit->bytes.data, unit->bytes.size, digest);
}

static bool fatbin_has_images(const oncecache_fatbin *fatbin) {
    for (size_t i = 0; i < fatbin->units.count; i++)
        if (*unit_at(fatbin, i)->architectures ||
            unit_at(fatbin, i)->format == &hip_compressed_format)
            return true;
    return false;
}

static Status key_add_digests(oncecache_key *key, const char *field,
                              const oncecache_fatbin *fatbin) {
    AUTO(free) uint8_t *digests = calloc(fatbin->units.count, DIGEST_SIZE);

    if (!digests)
        return error_no_memory();
    for (size_t i = 0; i < fatbin->units.count; i++)
        TRY(oncecache_fatbin_digest(fatbin, i, digests + i * DIGEST_SIZE));
    return oncecache_key_add(key, field, digests, fatbin->units.count * DIGEST_SIZE);
}

static Status key_add_fatbin(oncecache_key *key, const char *field,
                             const oncecache_fatbin *fatbin) {
    char text[LABEL_MAX + 1];

    REQUIRE(fatbin);
    /* nvcc links -rdc code that is only PTX into the same 16 bytes, whatever the program. */
    if (!fatbin_has_images(fatbin))
        return error_set(ONCECACHE_E_INVALID,
                         "the fat binary holds no code; for -rdc, start from its wrapper");

    const Unit *first = unit_at(fatbin, 0);
    if (fatbin->units.count == 1) {
        TRY(oncecache_key_add(key, field, first->bytes.data, first->bytes.size));
        snprintf(text, sizeof text, "%s%s", first->format->name, first->architectures);
    } else {
        TRY(key_add_digests(key, field, fatbin));
        snprintf(text, sizeof text, "%zu %s units", fatbin->units.count, first->format->name);
    }
    return oncecache_key_describe(key, field, text);
}

oncecache_status oncecache_key_add_fatbin(oncecache_key *key, const char *field,
                                          const oncecache_fatbin *fatbin) {
    REQUIRE(key);
    Status status = key_add_fatbin(key, field, fatbin);

    /* Like the other oncecache_key_add functions, remember the key's first failure. */
    return key->finished || key->failure.status < 0 ? status : failure_keep(&key->failure, status);
}
