#include "client/nvrtc/imports.h"

#include <sys/mman.h>

#include "client/cc/util/strlist.h"
#include "client/nvrtc/lock.h"
#include "client/nvrtc/trace.h"

/*
 * These compute, use a descriptor that a hooked function made, or read what shapes no code, such as
 * a timer or the number of processors. getcwd() shapes only the outputs that name folders, whose
 * key has the working folder. dlopen() and dlsym() depend on who calls them, and so cannot be
 * hooked. NVRTC opens only its builtins, and the driver for a cache that we turn off.
 */
static const char harmless_imports[] =
    "_IO_getc _IO_putc __ctype_b_loc __ctype_get_mb_cur_max __ctype_tolower_loc __cxa_atexit "
    "__cxa_finalize __duplocale __errno_location __freelocale __fxstat __fxstat64 __getauxval "
    "__gmon_start__ __isnan __isoc99_fscanf __isoc99_sscanf __iswctype_l __longjmp_chk "
    "__memcpy_chk __memset_chk __newlocale __nl_langinfo_l __sprintf_chk __stack_chk_fail "
    "__stack_chk_guard __strcat_chk __strcoll_l __strcpy_chk __strdup __strftime_l __strncpy_chk "
    "__strtod_l __strtof_l __strtok_r __strxfrm_l __tls_get_addr __towlower_l __towupper_l "
    "__uselocale __vsprintf_chk __wcscoll_l __wcsftime_l __wcsxfrm_l __wctype_l __xpg_strerror_r "
    "_exit _setjmp abort accept acos alarm aligned_alloc asin atan atan2 bind "
    "bind_textdomain_codeset bindtextdomain bsearch btowc calloc ceil clock clock_gettime close "
    "closedir connect cos cosh dgettext difftime dl_iterate_phdr dlclose dlerror dlopen dlsym dup "
    "dup2 erf exit exp exp2 expf fabs fclose fcntl fdopen feclearexcept fegetenv feof ferror "
    "fesetenv fetestexcept fflush fgetc fgets fileno flock floor floorl fmod fprintf fputc fputs "
    "fread free freeaddrinfo freelocale frexpl fscanf fseek fseeko64 fstatfs ftell ftello64 "
    "ftruncate fwrite gai_strerror get_nprocs getc getcwd getegid getentropy getnameinfo geteuid "
    "getgid "
    "getpagesize getpeername getrlimit getrusage getsockname getsockopt gettext gettimeofday "
    "getuid getwc iconv iconv_close iconv_open ioctl isalnum isalpha iscntrl islower isprint "
    "ispunct isspace isupper iswalpha iswdigit isxdigit kill listen localeconv log log10 log1p "
    "log2 log2f logb longjmp lseek lseek64 mallinfo malloc mblen mbrtowc mbsnrtowcs mbsrtowcs "
    "mbtowc memchr memcmp memcpy memmove memset mlock mmap modf mprotect munmap nanosleep "
    "newlocale nextafter perror pipe poll posix_madvise posix_memalign pow printf putc putchar "
    "puts putwc qsort raise rand rand_r read readdir realloc recvfrom recvmsg rewind round select "
    "sendmsg sendto setlocale setrlimit setsid setsockopt setvbuf shmat shmdt shutdown sigaction "
    "sigaddset sigaltstack sigemptyset sigfillset signal sigprocmask sin sinh snprintf sprintf "
    "sqrt srand sscanf stderr stdin stdout stpcpy strcasecmp strcat strchr strcmp strcpy strcspn "
    "strdup strerror strerror_r strftime strlen strncat strncmp strncpy strnlen strpbrk strrchr "
    "strsep strsignal strspn strstr strtod strtof strtok strtok_r strtol strtold_l strtoll "
    "strtoul strtoull sysconf tan tanh tcgetattr tcsetattr time tolower toupper trunc ungetc "
    "ungetwc uselocale usleep vfprintf vprintf vsnprintf vsprintf wait wait4 waitpid wcrtomb "
    "wcscmp wcslen wcsnrtombs wctob write writev pthread_* __pthread_* _ITM_* _ZGT* _ZTH* sem_* "
    "sched_* __sched_* __nvrtc_builtins__* wmem*";

/* These take no program. cuDNN compiles with the first, which needs none of the wrapped ones. */
static const char unwrapped_exports[] =
    "__nvrtcCPEx __nvrtcNvvmHandle nvrtcVersion nvrtcGetErrorString nvrtcGetNumSupportedArchs "
    "nvrtcGetSupportedArchs nvrtcGetPCHHeapSize nvrtcSetPCHHeapSize nvrtcGetBundledHeadersInfo "
    "nvrtcInstallBundledHeaders nvrtcRemoveBundledHeaders";

static bool export_is_known(const char *name) {
    for (NvrtcFunction function = 0; function < NVRTC_COUNT; function++)
        if (str_equal(name, nvrtc_function_name(function)))
            return true;
    return str_matches(name, unwrapped_exports);
}

/* A GNU hash table does not have the number, but its last chain ends with the last symbol. */
static size_t symbols_count(const ElfObject *object) {
    const uint32_t *table = elf_table(object, DT_GNU_HASH), *older = elf_table(object, DT_HASH);
    uint32_t last = 0;

    if (older)
        return older[1];
    const uint32_t *buckets = elf_hash_buckets(table);
    for (uint32_t i = 0; i < table[0]; i++)
        last = MAX(last, buckets[i]);
    while (!(buckets[table[0] + last - table[1]] & 1))
        last++;
    return (size_t)last + 1;
}

Status symbols_check(const ElfObject *object) {
    const ElfW(Sym) *symbols = elf_table(object, DT_SYMTAB);

    for (size_t i = 1, count = symbols_count(object); i < count; i++) {
        const char *name = elf_string(object, symbols[i].st_name);
        if (symbols[i].st_shndx == SHN_UNDEF) {
            if (!str_matches(name, harmless_imports) && !hook_exists(name))
                return error_set(ONCECACHE_E_INVALID, "%s imports %s", object->path, name);
        } else if (*name && symbols[i].st_shndx != SHN_ABS && !export_is_known(name)) {
            return error_set(ONCECACHE_E_INVALID, "%s exports %s", object->path, name);
        }
    }
    return ONCECACHE_OK;
}

/* The loader has made the whole pages of the RELRO segment read-only. */
static bool slot_write(const ElfObject *object, void **slot, void *hook) {
    uintptr_t page_size = (uintptr_t)getpagesize(), page = (uintptr_t)slot & -page_size;
    const ElfW(Phdr) *relro = elf_segment_at(object, PT_GNU_RELRO, slot);
    bool is_protected = relro && page + page_size <= object->base + relro->p_vaddr + relro->p_memsz;

    cache_lock();
    bool writable =
        !is_protected || mprotect(elf_pointer(page), page_size, PROT_READ | PROT_WRITE) == 0;
    if (writable)
        __atomic_store_n(slot, hook, __ATOMIC_RELEASE);
    if (is_protected)
        (void)mprotect(elf_pointer(page), page_size, PROT_READ);
    cache_unlock();
    return writable;
}

static Status relocations_redirect(const ElfObject *object, const ElfW(Rela) * relocations,
                                   size_t first, size_t size) {
    const ElfW(Sym) *symbols = elf_table(object, DT_SYMTAB);

    for (size_t i = first; i < size / sizeof *relocations; i++) {
        const char *name = elf_string(object, symbols[ELF64_R_SYM(relocations[i].r_info)].st_name);
        if (!hook_exists(name))
            continue;
        void *hook = hook_prepare(name);
        if (!hook || !slot_write(object, elf_pointer(object->base + relocations[i].r_offset), hook))
            return error_set(ONCECACHE_E_SYSTEM, "cannot redirect %s of %s", name, object->path);
    }
    return ONCECACHE_OK;
}

Status imports_redirect(const ElfObject *object) {
    /* The first DT_RELACOUNT relocations name no symbol. */
    TRY(relocations_redirect(object, elf_table(object, DT_RELA), elf_value(object, DT_RELACOUNT),
                             elf_value(object, DT_RELASZ)));
    return relocations_redirect(object, elf_table(object, DT_JMPREL), 0,
                                elf_value(object, DT_PLTRELSZ));
}
