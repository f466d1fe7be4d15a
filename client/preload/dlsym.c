/*
 * Interposes dlsym(), to wrap NVRTC for callers that open it with dlopen(), and to see
 * Python import a framework.
 *
 * The real dlsym() finds its caller by the return address, for RTLD_NEXT and RTLD_DEFAULT. So every
 * other name is passed on by a jump, which takes assembly. It is also called very early: by a
 * sanitizer before any constructor, and by an IFUNC resolver before this library is relocated. So
 * the real one is found in the loader's list of objects, with no call that allocates, that sets
 * dlerror(), or that a sanitizer intercepts.
 */
#include "client/preload/nvrtc.h"

#include <fcntl.h>
#include <sys/syscall.h>

#include "base/macros.h"
#include "client/preload/python.h"

#pragma weak _r_debug

/* musl's name for it. */
extern const struct r_debug *_dl_debug_addr __attribute__((weak));

typedef void *Dlsym(void *handle, const char *name);

/* Returned in two registers. Without a function to jump to, dlsym() returns `result`. */
typedef struct Route {
    Dlsym *jump;
    void *result;
} Route;

Route dlsym_route(void *handle, const char *name, const void *caller);
__attribute__((visibility("hidden"))) long raw_syscall(long a, long b, long c, long number);

#if defined(__x86_64__)
__asm__(".pushsection .text\n"
        ".globl dlsym\n"
        ".type dlsym, @function\n"
        "dlsym:\n"
        "  .cfi_startproc\n"
        "  endbr64\n"
        "  mov (%rsp), %rdx\n"
        "  sub $24, %rsp\n"
        "  .cfi_adjust_cfa_offset 24\n"
        "  mov %rdi, (%rsp)\n"
        "  mov %rsi, 8(%rsp)\n"
        "  call dlsym_route\n"
        "  mov (%rsp), %rdi\n"
        "  mov 8(%rsp), %rsi\n"
        "  add $24, %rsp\n"
        "  .cfi_adjust_cfa_offset -24\n"
        "  test %rax, %rax\n"
        "  jz 1f\n"
        "  jmp *%rax\n"
        "1:mov %rdx, %rax\n"
        "  ret\n"
        "  .cfi_endproc\n"
        ".size dlsym, . - dlsym\n"
        "raw_syscall:\n"
        "  mov %rcx, %rax\n"
        "  syscall\n"
        "  ret\n"
        ".popsection");
#elif defined(__aarch64__)
__asm__(".pushsection .text\n"
        ".balign 4\n"
        ".globl dlsym\n"
        ".type dlsym, %function\n"
        "dlsym:\n"
        "  .cfi_startproc\n"
        "  hint 34\n" /* bti c */
        "  stp x29, x30, [sp, -32]!\n"
        "  .cfi_adjust_cfa_offset 32\n"
        "  .cfi_offset x29, -32\n"
        "  .cfi_offset x30, -24\n"
        "  stp x0, x1, [sp, 16]\n"
        "  mov x2, x30\n"
        "  bl dlsym_route\n"
        "  mov x16, x0\n"
        "  mov x2, x1\n"
        "  ldp x0, x1, [sp, 16]\n"
        "  ldp x29, x30, [sp], 32\n"
        "  .cfi_adjust_cfa_offset -32\n"
        "  .cfi_restore x29\n"
        "  .cfi_restore x30\n"
        "  cbz x16, 1f\n"
        "  br x16\n"
        "1:mov x0, x2\n"
        "  ret\n"
        "  .cfi_endproc\n"
        ".size dlsym, . - dlsym\n"
        "raw_syscall:\n"
        "  mov x8, x3\n"
        "  svc 0\n"
        "  ret\n"
        ".popsection");
#else
#error "the preload library is for x86-64 and aarch64"
#endif

/* Where the loader is mapped, or NULL. If it was run as a program, the kernel gives it no base. */
static const ElfW(Ehdr) * loader_find(void) {
    long fd = raw_syscall(AT_FDCWD, (long)"/proc/self/auxv", O_RDONLY | O_CLOEXEC, SYS_openat);
    uintptr_t base = 0, first_page = 0;
    ElfW(auxv_t) item = {0};

    while (raw_syscall(fd, (long)&item, sizeof item, SYS_read) > 0) {
        base = item.a_type == AT_BASE ? item.a_un.a_val : base;
        first_page = item.a_type == AT_PHDR ? item.a_un.a_val & -(4 * KIB) : first_page;
    }
    raw_syscall(fd, 0, 0, SYS_close);
    return elf_pointer(base ? base : first_page);
}

static const struct link_map *objects_first(void) {
    if (&_r_debug)
        return _r_debug.r_map;
    if (&_dl_debug_addr)
        return _dl_debug_addr->r_map;

    /* Neither is bound before this library is relocated. */
    const ElfW(Ehdr) *header = loader_find();
    if (!header)
        return NULL;
    ElfObject loader = object_make(
        (uintptr_t)header, "", elf_pointer((uintptr_t)header + header->e_phoff), header->e_phnum);
    const struct r_debug *debug = elf_symbol(&loader, "_r_debug");
    return debug ? debug->r_map : NULL;
}

static Dlsym *dlsym_find(void) {
    /* NOLINTNEXTLINE(readability-redundant-declaration): hidden, so that it needs no relocation. */
    extern ElfW(Dyn) _DYNAMIC[] __attribute__((visibility("hidden")));
    static _Atomic(Dlsym *) next;
    bool after_self = false;

    for (const struct link_map *map = next ? NULL : objects_first(); map; map = map->l_next) {
        Dlsym *found = after_self ? elf_symbol(&(ElfObject){map->l_addr, map->l_ld}, "dlsym") : 0;
        if (found) {
            next = found;
            break;
        }
        after_self |= map->l_ld == _DYNAMIC;
    }
    return next;
}

void *next_dlsym(void *handle, const char *name) {
    Dlsym *next = dlsym_find();
    /* Volatile, so that this is no tail call. */
    void *volatile found = next ? next(handle, name) : NULL;

    return found;
}

__attribute__((used)) Route dlsym_route(void *handle, const char *name, const void *caller) {
    if (elf_name_starts(name, "PyInit_"))
        python_import_notice(handle, name);
    void *wrapper = elf_name_starts(name, "nvrtc") ? nvrtc_wrapper_find(handle, name, caller) : 0;

    return (Route){wrapper ? NULL : dlsym_find(), wrapper};
}
