#include "client/cc/output/unpack.h"

#include <gelf.h>
#include <lz4.h>
#include <zstd.h>

#include "client/lib/fatbin/fatbin.h"

/* Bounds on all that one output may decompress to, as the sizes come from its own headers. */
#define DECOMPRESSED_SIZE_MAX GIB
#define COMPRESSION_RATIO_MAX 1000

/* From sm_100 on, a cubin has a second copy of each, whose name starts with .nv.merc. */
static const char *const line_tables[] = {".debug_line", ".nv_debug_", ".debug_str"};

DEFINE_CLEANUP(Elf *, elf_end)

typedef struct Unpacker {
    Arena *arena;
    Unpacked result;
    uint64_t budget;
} Unpacker;

typedef void SectionReader(Unpacker *unpacker, const char *name, Bytes contents);

static Unpacker unpacker_make(Arena *arena, Bytes output) {
    return (Unpacker){
        arena, .budget = MIN(DECOMPRESSED_SIZE_MAX, COMPRESSION_RATIO_MAX * (uint64_t)output.size)};
}

static ByteSpan span_of(Bytes bytes) {
    return (ByteSpan){(const uint8_t *)bytes.data, bytes.size};
}

static void piece_add(Unpacker *unpacker, const char *name, Bytes bytes) {
    Unpacked *result = &unpacker->result;

    result->pieces = arena_extend(unpacker->arena, result->pieces, result->count, sizeof(Piece));
    result->pieces[result->count++] = (Piece){name, bytes};
}

static bool image_decompress(Unpacker *unpacker, const CudaImage *image, Bytes *code) {
    const char *data = (const char *)image->code.data;
    size_t size = image->code.size, plain_size = image->plain_size;

    *code = (Bytes){data, size};
    if (image->encoding == CUDA_PLAIN)
        return true;
    if (image->encoding == CUDA_UNKNOWN_ENCODING || plain_size > unpacker->budget || size > INT_MAX)
        return false;
    unpacker->budget -= plain_size;
    char *plain = arena_allocate(unpacker->arena, plain_size);
    *code = (Bytes){plain, plain_size};
    if (image->encoding == CUDA_ZSTD)
        return ZSTD_decompress(plain, plain_size, data, size) == plain_size;
    return LZ4_decompress_safe(data, plain, (int)size, (int)plain_size) == (int)plain_size;
}

typedef void ImageReader(Unpacker *unpacker, const CudaImage *image, Bytes code);

/* Reads the fat binary that `rest` starts with, and always advances `rest`. */
static void fatbin_read(Unpacker *unpacker, ByteSpan *rest, ImageReader *read) {
    ByteSpan unit = *rest, images;
    CudaImage image;
    Bytes code;
    bool decoded = cuda_header_read(&unit, &images) >= 0;

    *rest = span_from(*rest, decoded ? unit.size : 1);
    while (decoded && images.size > 0) {
        decoded =
            cuda_image_read(&images, &image) >= 0 && image_decompress(unpacker, &image, &code);
        if (decoded)
            read(unpacker, &image, code);
    }
    unpacker->result.undecodable |= !decoded;
}

static void compressed_image_add(Unpacker *unpacker, const CudaImage *image, Bytes code) {
    if (image->encoding != CUDA_PLAIN)
        piece_add(unpacker, "", code);
}

Unpacked output_unpack(Arena *arena, Bytes output) {
    Unpacker unpacker = unpacker_make(arena, output);

    piece_add(&unpacker, "", output);
    for (ByteSpan rest = span_of(output); cuda_find(&rest);)
        fatbin_read(&unpacker, &rest, compressed_image_add);
    return unpacker.result;
}

/* ---- Without line tables ---- */

/* False unless `file` is an ELF file for a GPU, or else for the host, and all of it was read. */
static bool sections_read(Unpacker *unpacker, Bytes file, bool for_gpu, SectionReader *read) {
    GElf_Ehdr header;
    GElf_Shdr about;
    size_t names, count;

    elf_version(EV_CURRENT);
    AUTO(elf_end) Elf *elf = elf_memory((char *)file.data, file.size);
    if (!elf || !gelf_getehdr(elf, &header) || (header.e_machine == EM_CUDA) != for_gpu ||
        elf_getshdrstrndx(elf, &names) < 0 || elf_getshdrnum(elf, &count) < 0 || count < 2)
        return false;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
        const char *name =
            gelf_getshdr(section, &about) ? elf_strptr(elf, names, about.sh_name) : NULL;
        if (!name)
            return false;
        if (about.sh_type == SHT_NOBITS)
            about.sh_offset = about.sh_size = 0;
        if (about.sh_offset > file.size || about.sh_size > file.size - about.sh_offset)
            return false;
        read(unpacker, arena_format(unpacker->arena, "%s", name),
             (Bytes){file.data + about.sh_offset, about.sh_size});
    }
    return true;
}

static void cubin_section_add(Unpacker *unpacker, const char *name, Bytes contents) {
    for (size_t i = 0; i < COUNT_OF(line_tables); i++)
        if (strstr(name, line_tables[i]))
            return;
    piece_add(unpacker, name, contents);
}

/*
 * PTX names each file once, in a line such as `.file 1 "/src/k.cu"`. Its .debug_str has the names
 * of inlined functions, and a static one's has a hash of the source's path.
 */
static void ptx_add(Unpacker *unpacker, Bytes text) {
    char *kept = arena_allocate(unpacker->arena, text.size + 1), *end = kept;
    bool in_names = false;

    text.size = strnlen(text.data, text.size); /* an image is padded */
    for (Bytes line; bytes_next_line(&text, &line);) {
        size_t indent = line.size > 0 && *line.data == '\t';
        Bytes code = {line.data + indent, line.size - indent};
        in_names = in_names ? !bytes_start_with(code, "}")
                            : bytes_start_with(code, ".section\t.debug_str");
        if (in_names || bytes_start_with(code, ".file"))
            continue;
        end = mempcpy(end, line.data, line.size);
        *end++ = '\n';
    }
    piece_add(unpacker, "", (Bytes){kept, (size_t)(end - kept)});
}

bool bytes_are_ptx(Bytes bytes) {
    return bytes_contain((Bytes){bytes.data, strnlen(bytes.data, bytes.size)}, "\n.target ");
}

/* False if `code` is neither a cubin nor PTX. */
static bool device_code_add(Unpacker *unpacker, Bytes code) {
    if (!bytes_are_ptx(code))
        return sections_read(unpacker, code, true, cubin_section_add);
    ptx_add(unpacker, code);
    return true;
}

static void image_add(Unpacker *unpacker, const CudaImage *image, Bytes code) {
    (void)image;
    if (!device_code_add(unpacker, code))
        piece_add(unpacker, "", code);
}

/* Adds the images of any fat binaries in `bytes`, and what lies around them. */
static void host_bytes_add(Unpacker *unpacker, const char *name, Bytes bytes) {
    ByteSpan rest = span_of(bytes);

    (void)name;
    for (ByteSpan next = rest; cuda_find(&next); rest = next) {
        piece_add(unpacker, "", (Bytes){(const char *)rest.data, rest.size - next.size});
        fatbin_read(unpacker, &next, image_add);
    }
    piece_add(unpacker, "", (Bytes){(const char *)rest.data, rest.size});
}

Unpacked output_unpack_without_line_tables(Arena *arena, Bytes output) {
    Unpacker unpacker = unpacker_make(arena, output);

    if (!device_code_add(&unpacker, output) &&
        !sections_read(&unpacker, output, false, host_bytes_add))
        host_bytes_add(&unpacker, "", output);
    return unpacker.result;
}
