/*
 * Reads the dynamic section of an object that the loader has mapped. Nothing here calls a function
 * of another library or needs a relocation, as dlsym() is interposed before either would work.
 */
#pragma once

#include <link.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define ELF_VERSION_HIDDEN 0x8000

typedef struct ElfObject {
    uintptr_t base;
    const ElfW(Dyn) * dynamic;
    const char *path;
    const ElfW(Phdr) * segments;
    size_t segment_count;
} ElfObject;

static inline void *elf_pointer(uintptr_t address) {
    return (void *)address; /* NOLINT(performance-no-int-to-ptr) */
}

static inline bool elf_name_starts(const char *name, const char *prefix) {
    while (*prefix && *name == *prefix)
        name++, prefix++;
    return !*prefix;
}

static inline bool elf_name_equals(const char *name, const char *other) {
    while (*name && *name == *other)
        name++, other++;
    return *name == *other;
}

/* Zero if the object has no such entry. */
static inline uintptr_t elf_value(const ElfObject *object, ElfW(Sxword) tag) {
    for (const ElfW(Dyn) *item = object->dynamic; item && item->d_tag != DT_NULL; item++)
        if (item->d_tag == tag)
            return item->d_un.d_val;
    return 0;
}

/* glibc adds the base to some of these addresses in place, and leaves the others. */
static inline const void *elf_table(const ElfObject *object, ElfW(Sxword) tag) {
    uintptr_t address = elf_value(object, tag);

    return elf_pointer(address && address < object->base ? object->base + address : address);
}

static inline const char *elf_string(const ElfObject *object, size_t offset) {
    return (const char *)elf_table(object, DT_STRTAB) + offset;
}

static inline const char *elf_soname(const ElfObject *object) {
    return elf_string(object, elf_value(object, DT_SONAME));
}

/* The first segment of that type which holds `address`, or NULL. */
static inline const ElfW(Phdr) *
    elf_segment_at(const ElfObject *object, ElfW(Word) type, const void *address) {
    for (size_t i = 0; i < object->segment_count; i++) {
        const ElfW(Phdr) *segment = &object->segments[i];
        if (segment->p_type == type &&
            (uintptr_t)address - object->base - segment->p_vaddr < segment->p_memsz)
            return segment;
    }
    return NULL;
}

/* A GNU hash table starts with the number of buckets, the first symbol and the filter's size. */
static inline const uint32_t *elf_hash_buckets(const uint32_t *table) {
    return table + 4 + table[2] * (sizeof(ElfW(Addr)) / sizeof *table);
}

static inline void *elf_symbol_at(const ElfObject *object, size_t index, const char *name) {
    const ElfW(Sym) *symbol = (const ElfW(Sym) *)elf_table(object, DT_SYMTAB) + index;
    const ElfW(Half) *versions = elf_table(object, DT_VERSYM);

    if (symbol->st_shndx == SHN_UNDEF || ELF64_ST_TYPE(symbol->st_info) == STT_GNU_IFUNC ||
        (versions && (versions[index] & ELF_VERSION_HIDDEN)) ||
        !elf_name_equals(elf_string(object, symbol->st_name), name))
        return NULL;
    return elf_pointer(object->base + symbol->st_value);
}

/* The default version of a symbol that the object itself defines, or NULL. */
static inline void *elf_symbol(const ElfObject *object, const char *name) {
    const uint32_t *table = elf_table(object, DT_GNU_HASH), *older = elf_table(object, DT_HASH);
    uint32_t hash = 5381;
    void *found = NULL;

    /* NVRTC before 12.8 has only the older table, whose second word is the number of symbols. */
    for (size_t i = 1; !table && older && i < older[1] && !found; i++)
        found = elf_symbol_at(object, i, name);
    if (!table || table[0] == 0)
        return found;
    for (const char *at = name; *at; at++)
        hash = hash * 33 + (uint8_t)*at;
    const uint32_t *buckets = elf_hash_buckets(table), *chains = buckets + table[0];
    for (uint32_t i = buckets[hash % table[0]]; i != 0 && !found;
         i = chains[i - table[1]] & 1 ? 0 : i + 1)
        found = elf_symbol_at(object, i, name);
    return found;
}

/* The first symbol version that the object defines, after the one that only names it, or "". */
static inline const char *elf_first_version(const ElfObject *object) {
    const ElfW(Verdef) *own = elf_table(object, DT_VERDEF);

    if (!own || own->vd_next == 0)
        return "";
    const ElfW(Verdef) *first = elf_pointer((uintptr_t)own + own->vd_next);
    const ElfW(Verdaux) *name = elf_pointer((uintptr_t)first + first->vd_aux);
    return elf_string(object, name->vda_name);
}

/* The soname of the library from which the object needs that symbol version, or NULL. */
static inline const char *elf_version_source(const ElfObject *object, const char *version) {
    for (const ElfW(Verneed) *need = elf_table(object, DT_VERNEED); need;
         need = need->vn_next ? elf_pointer((uintptr_t)need + need->vn_next) : NULL)
        for (const ElfW(Vernaux) *item = elf_pointer((uintptr_t)need + need->vn_aux); item;
             item = item->vna_next ? elf_pointer((uintptr_t)item + item->vna_next) : NULL)
            if (elf_name_equals(elf_string(object, item->vna_name), version))
                return elf_string(object, need->vn_file);
    return NULL;
}
