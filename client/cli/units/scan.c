/*
 * Walks from a static library to its members, from an ELF file to the sections that hold fat
 * binaries, and from a section to its units. libelf tolerates truncated files, so every range is
 * checked here too. Any damage fails the whole scan, with the member and section in the message.
 */
#include "client/cli/units/scan.h"

#include <ar.h>
#include <gelf.h>
#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>
#include <zlib.h>
#include <zstd.h>

#include "base/text.h"
#include "client/lib/fatbin/fatbin.h"
#include "proto/bounds.h"

#define THIN_ARCHIVE_MAGIC "!<thin>\n"

DEFINE_CLEANUP(Elf *, elf_end)

typedef struct Scan {
    ByteSpan file;
    FoundUnit unit;
    UnitVisitor *visit;
    void *context;
} Scan;

static bool span_starts_with(ByteSpan span, const char *magic) {
    return span.size >= strlen(magic) && memcmp(span.data, magic, strlen(magic)) == 0;
}

/* Prefixes an error's message with where it happened. */
static Status error_locate(Status status, const char *place) {
    return status < 0 ? error_set(status, "%s: %s", place, error_message()) : status;
}

static Status error_from_libelf(const char *what) {
    return error_set(ONCECACHE_E_INVALID, "cannot read %s: %s", what, elf_errmsg(-1));
}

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

/*
 * Decompresses a HIP bundle to list its architectures, as the library links no decompressor. The
 * caller frees `*architectures`.
 */
static Status compressed_architectures(ByteSpan unit, char **architectures) {
    Compressed compressed;

    TRY(compressed_read(&unit, &compressed));
    if (compressed.plain_size == 0 || compressed.plain_size > PART_SIZE_MAX)
        return error_set(ONCECACHE_E_INVALID, "it claims to hold %" PRIu64 " bytes",
                         compressed.plain_size);

    /* Pages are allocated only when written, so an exaggerated size costs no memory. */
    void *plain = mmap(NULL, compressed.plain_size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (plain == MAP_FAILED)
        return error_from_errno("cannot map %" PRIu64 " bytes", compressed.plain_size);
    Status status = bundle_read(&compressed, plain, architectures);
    munmap(plain, compressed.plain_size);
    return status;
}

static Status unit_visit(Scan *scan, const oncecache_fatbin *fatbin, size_t index) {
    AUTO(free) char *expanded = NULL;
    FoundUnit unit = scan->unit;
    ByteSpan bytes;

    bytes.data = oncecache_fatbin_unit(fatbin, index, &bytes.size);
    if (fatbin_format_of(bytes) == &hip_compressed_format)
        TRY(error_locate(compressed_architectures(bytes, &expanded), "a compressed bundle"));
    unit.format = oncecache_fatbin_format(fatbin, index);
    unit.architectures = expanded ? expanded : oncecache_fatbin_architectures(fatbin, index);
    unit.offset = (uint64_t)(bytes.data - scan->file.data);
    unit.size = bytes.size;
    TRY(oncecache_fatbin_digest(fatbin, index, unit.digest));
    return scan->visit(scan->context, &unit);
}

static Status fatbin_scan(Scan *scan, ByteSpan bytes) {
    AUTO(oncecache_fatbin_free) oncecache_fatbin *fatbin = NULL;

    TRY(oncecache_fatbin_new(bytes.data, bytes.size, &fatbin));
    for (size_t i = 0; oncecache_fatbin_unit(fatbin, i, NULL); i++)
        TRY(unit_visit(scan, fatbin, i));
    return ONCECACHE_OK;
}

/* Not .nvFatBinSegment or __nv_module_id, which change with the link and the source's path. */
static bool section_holds_units(const char *name) {
    return strcmp(name, ".nv_fatbin") == 0 || strcmp(name, "__nv_relfatbin") == 0 ||
           strcmp(name, ".hip_fatbin") == 0;
}

/* Where clang leaves device code that is not a fat binary yet. */
static bool section_awaits_link(const char *name, const GElf_Ehdr *file) {
    ByteSpan span = {(const uint8_t *)name, strlen(name)};

    return file->e_type == ET_REL &&
           (strcmp(name, ".llvm.offloading") == 0 || span_starts_with(span, hip_format.magic));
}

static Status section_scan(Scan *scan, ByteSpan object, const GElf_Shdr *header) {
    /* A separate debug file keeps the headers of sections whose contents it lacks. */
    if (header->sh_type == SHT_NOBITS || header->sh_size == 0)
        return ONCECACHE_OK;
    TRY(span_require(object, header->sh_offset, header->sh_size, "the section"));
    return fatbin_scan(scan, (ByteSpan){object.data + header->sh_offset, header->sh_size});
}

static Status object_scan(Scan *scan, ByteSpan object) {
    AUTO(elf_end) Elf *elf = elf_memory((char *)object.data, object.size);
    GElf_Ehdr file;
    GElf_Shdr header;
    size_t names, count;

    TRY(span_require(object, 0, sizeof(Elf32_Ehdr), "the ELF header"));
    if (!elf || !gelf_getehdr(elf, &file) || elf_getshdrnum(elf, &count) < 0)
        return error_from_libelf("the ELF header");
    if (file.e_shoff == 0)
        return error_set(ONCECACHE_E_INVALID, "its table of sections has been stripped");
    /* libelf reports a section table beyond the end of the file as empty. */
    if (count == 0)
        return error_set(ONCECACHE_E_INVALID, "it is cut short, before its table of sections");
    if (elf_getshdrstrndx(elf, &names) < 0)
        return error_from_libelf("the names of its sections");

    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
        const char *name =
            gelf_getshdr(section, &header) ? elf_strptr(elf, names, header.sh_name) : NULL;
        if (!name)
            return error_from_libelf("the name of a section");
        if (section_awaits_link(name, &file))
            return error_set(ONCECACHE_E_INVALID, "clang makes its fat binary only when it is "
                                                  "linked; list the program or shared library");
        scan->unit.section = name;
        if (section_holds_units(name))
            TRY(error_locate(section_scan(scan, object, &header), name));
    }
    return ONCECACHE_OK;
}

/* UNRECOGNIZED if it is neither ELF nor a fat binary. */
static Status content_scan(Scan *scan, ByteSpan content) {
    scan->unit.section = NULL;
    if (span_starts_with(content, ELFMAG))
        return object_scan(scan, content);
    return fatbin_format_of(content) ? fatbin_scan(scan, content) : STATUS_UNRECOGNIZED;
}

/* Moves `*end` to the end of this member. */
static Status member_scan(Scan *scan, Elf *member, uint64_t *end) {
    const Elf_Arhdr *header = elf_getarhdr(member);
    uint64_t start = *end + sizeof(struct ar_hdr);
    char name[NAME_MAX + 1], digits[sizeof((struct ar_hdr){0}.ar_size) + 1] = "";

    if (!header || start > scan->file.size)
        return error_from_libelf("the header of a member");
    text_copy_clean(name, sizeof name, header->ar_name);
    /* Not header->ar_size, which libelf clamps to the size of a truncated file. */
    memcpy(digits, scan->file.data + *end + offsetof(struct ar_hdr, ar_size), sizeof digits - 1);
    uint64_t size = strtoull(digits, NULL, 10);

    TRY(span_require(scan->file, start, size, name));
    *end = start + size + size % 2;
    scan->unit.member = name;
    Status status = content_scan(scan, (ByteSpan){scan->file.data + start, size});
    scan->unit.member = NULL;
    return error_locate(status, name);
}

static Status archive_scan(Scan *scan) {
    AUTO(elf_end) Elf *archive = elf_memory((char *)scan->file.data, scan->file.size);

    if (!archive)
        return error_from_libelf("the archive");
    for (uint64_t end = SARMAG; end < scan->file.size;) {
        TRY(span_require(scan->file, end, sizeof(struct ar_hdr), "the header of a member"));
        if (elf_rand(archive, end) != end)
            return error_from_libelf("the header of a member");
        AUTO(elf_end) Elf *member = elf_begin(-1, ELF_C_READ_MMAP, archive);
        if (!member)
            return error_from_libelf("a member");
        TRY(member_scan(scan, member, &end));
    }
    return ONCECACHE_OK;
}

Status units_scan(void *image, size_t size, UnitVisitor *visit, void *context) {
    Scan scan = {.file = {image, size}, .visit = visit, .context = context};

    if (elf_version(EV_CURRENT) == EV_NONE)
        return error_from_libelf("ELF");
    if (span_starts_with(scan.file, ARMAG))
        return archive_scan(&scan);
    if (span_starts_with(scan.file, THIN_ARCHIVE_MAGIC))
        return error_set(ONCECACHE_E_INVALID, "a thin archive only names its objects; list those");

    Status status = content_scan(&scan, scan.file);
    if (status == STATUS_UNRECOGNIZED)
        return error_set(ONCECACHE_E_INVALID,
                         "it is not an ELF file, a static library or a CUDA or HIP fat binary");
    return status;
}
