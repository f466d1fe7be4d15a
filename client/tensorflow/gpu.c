/*
 * What a program for an NVIDIA GPU is compiled with, and for. XLA's own functions find the CUDA
 * tools and describe the GPU, so the key has exactly what a compile would use.
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/macros.h"
#include "client/tensorflow/request.h"

/* From xla/xla.proto. */
#define FLAGS_CUDA_DATA_DIR 61
#define DIGEST_BYTES_SHOWN 16
#define MEMORY_LIMIT_DIGITS 3

enum {
    PTXAS,
    NVLINK,
    LIBDEVICE,
    NVRTC,
    TOOL_COUNT
};
static const char *const tool_names[TOOL_COUNT] = {"ptxas", "nvlink", "libdevice", "nvrtc"};

static const char *const variables_that_name_files[] = {"CUBLASLT_HEURISTICS_LUT_FILE",
                                                        "CUDNN_ERRATA_JSON_FILE"};

/* The properties in which two GPUs of one model may differ, and the model. */
static const char *const described_properties[] = {
    "device_description_str: ", "  core_count: ", "  clock_rate_ghz: ", "  device_memory_size: "};

/* The open files. A tool that is missing has -1. */
typedef struct Tools {
    int fds[TOOL_COUNT];
} Tools;

/* What the first compile of this process found, and whether a later one has found other files. */
typedef struct FirstTools {
    struct stat files[TOOL_COUNT];
    char digests[TOOL_COUNT * (2 * DIGEST_BYTES_SHOWN + 16)];
} FirstTools;

static FirstTools *_Atomic first_tools;
static atomic_bool tools_unknown;

static void tools_close_cleanup(Tools *tools) {
    for (int i = 0; i < TOOL_COUNT; i++)
        close_and_forget(&tools->fds[i]);
}

static int program_open(void (*find)(StringOrError *, size_t, const char *), const char *folder) {
    StringOrError path;

    find(&path, strlen(folder), folder);
    if (path.status != XLA_OK) {
        xla.status_destroy(&path.status);
        return -1;
    }
    int fd = open(path.value.data, O_RDONLY | O_CLOEXEC);
    string_clear(&path.value);
    /* XLA has run it, so it is not missing. */
    if (fd < 0)
        tools_unknown = true;
    return fd;
}

static Tools tools_open(const char *folder) {
    AUTO(string_clear) String libdevice = STRING_EMPTY(libdevice);

    xla.libdevice_find(&libdevice, strlen(folder), folder);
    return (Tools){{
        [PTXAS] = program_open(xla.ptxas_find, folder),
        [NVLINK] = program_open(xla.nvlink_find, folder),
        [LIBDEVICE] = open(libdevice.data, O_RDONLY | O_CLOEXEC),
        [NVRTC] = open(process.nvrtc, O_RDONLY | O_CLOEXEC),
    }};
}

/* A script's bytes say nothing of the program that it runs. */
static bool file_is_program(int fd) {
    char magic[4];

    return pread(fd, magic, sizeof magic, 0) == sizeof magic && memcmp(magic, "\177ELF", 4) == 0;
}

static bool tools_digest(const Tools *tools, FirstTools *first) {
    char *end = first->digests;

    if (!file_is_program(tools->fds[PTXAS]) ||
        (tools->fds[NVLINK] >= 0 && !file_is_program(tools->fds[NVLINK])))
        return false;
    for (int i = 0; i < TOOL_COUNT; i++) {
        uint8_t digest[ONCECACHE_KEY_SIZE];
        if (tools->fds[i] < 0)
            continue;
        if (fstat(tools->fds[i], &first->files[i]) != 0 ||
            oncecache_file_digest(process.client, tools->fds[i], tool_names[i], digest) < 0)
            return false;
        end += sprintf(end, ", %s ", tool_names[i]);
        for (int byte = 0; byte < DIGEST_BYTES_SHOWN; byte++)
            end += sprintf(end, "%02x", digest[byte]);
    }
    return true;
}

static bool file_is_unchanged(int fd, const struct stat *first) {
    struct stat now = {0};

    return (fd < 0 || fstat(fd, &now) == 0) && now.st_dev == first->st_dev &&
           now.st_ino == first->st_ino && now.st_size == first->st_size &&
           memcmp(&now.st_ctim, &first->st_ctim, sizeof now.st_ctim) == 0;
}

/* Takes no lock, which a fork could leave held. Of two threads that hash at once, one wins. */
static bool tools_are_first(const Tools *tools) {
    if (!first_tools) {
        AUTO(free) FirstTools *found = calloc(1, sizeof *found);
        FirstTools *none = NULL;
        if (!found || !tools_digest(tools, found))
            return false;
        if (atomic_compare_exchange_strong(&first_tools, &none, found))
            found = NULL;
    }
    for (int i = 0; i < TOOL_COUNT; i++)
        if (!file_is_unchanged(tools->fds[i], &first_tools->files[i]))
            return false;
    return true;
}

Refusal cuda_tools_check(const Request *request) {
    AUTO(free) char *folder = flag_text(request, FLAGS_CUDA_DATA_DIR);

    if (!folder || tools_unknown) {
        tools_unknown = true;
        return REFUSAL_CUDA_TOOLS;
    }
    AUTO(tools_close) Tools tools = tools_open(folder);
    if (!tools_are_first(&tools))
        tools_unknown = true;
    return tools_unknown ? REFUSAL_CUDA_TOOLS : CACHEABLE;
}

/* TensorFlow has loaded these libraries before it uses a GPU, and never unloads them. */
static void *library_function(const char *library, const char *name) {
    void *handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
    void *function = handle ? dlsym(handle, name) : NULL;

    if (handle)
        dlclose(handle);
    return function;
}

/* An executable names the algorithms of cuBLAS and cuDNN by number. */
static Refusal compiler_add(oncecache_key *key) {
    int (*driver_version)(int *) = library_function("libcuda.so.1", "cuDriverGetVersion");
    size_t (*cublas_version)(void) = library_function("libcublasLt.so.12", "cublasLtGetVersion");
    size_t (*cudnn_version)(void) = library_function("libcudnn.so.9", "cudnnGetVersion");
    AUTO(free) char *text = NULL;
    int driver = 0;

    if (!driver_version || !cublas_version || !cudnn_version || driver_version(&driver) != 0 ||
        asprintf(&text, "%s, cuda_driver %d, cublas %zu, cudnn %zu%s", process.compiler, driver,
                 cublas_version(), cudnn_version(), first_tools->digests) < 0)
        return REFUSAL_NO_KEY;
    oncecache_key_add_text(key, "compiler", text);
    /* A field's own text is cut at 200 bytes. */
    oncecache_key_describe(key, "compiler", text);
    return CACHEABLE;
}

static bool gpu_print(const Request *request, String *out) {
    int device = xla.options_device(request->options);
    PointerOrError executor;
    Opaque gpu, proto;

    xla.executor(&executor, xla.backend(request->client),
                 device < 0 ? xla.default_device(request->client) : device);
    if (executor.status != XLA_OK) {
        xla.status_destroy(&executor.status);
        return false;
    }
    xla.gpu_make(&gpu, executor.value);
    xla.gpu_to_proto(&proto, &gpu);
    bool printed = xla.proto_print(&proto, out);
    xla.gpu_proto_destroy(&proto);
    xla.gpu_destroy(&gpu);
    return printed;
}

/* All that XLA's cost models read. It does not say which of the host's GPUs this is. */
static Refusal target_add(oncecache_key *key, const Request *request) {
    AUTO(string_clear) String text = STRING_EMPTY(text);
    char description[512] = "cuda";

    if (!gpu_print(request, &text))
        return REFUSAL_NO_KEY;
    oncecache_key_add(key, "target", text.data, text.size);
    for (size_t i = 0; i < COUNT_OF(described_properties); i++) {
        const char *line = strstr(text.data, described_properties[i]);
        size_t used = strlen(description);
        if (!line)
            continue;
        line += strspn(line, " ");
        snprintf(description + used, sizeof description - used, ", %.*s", (int)strcspn(line, "\n"),
                 line);
    }
    oncecache_key_describe(key, "target", description);
    return CACHEABLE;
}

/* Leaves `stats` as it is if the allocator has none. */
static void allocator_stats(const Request *request, AllocatorStats *stats) {
    const void *adapter = xla.options_adapter(request->options);
    PointerOrError allocator;

    if (!object_is(adapter, xla.adapter_vtable))
        return;
    xla.adapter_allocator(&allocator, adapter, xla.options_device(request->options));
    if (allocator.status == XLA_OK)
        (*(const AllocatorMethods **)allocator.value)->stats(stats, allocator.value);
    xla.status_destroy(&allocator.status);
}

/*
 * Autotuning drops a candidate whose scratch memory it cannot allocate, so a choice made under a
 * high limit may not run under a low one. The default limit is what was free at the start, which
 * differs a little between workers. So only its leading binary digits are kept.
 */
static void memory_limit_add(oncecache_key *key, const Request *request) {
    AllocatorStats stats = {0};
    char text[32] = "none";

    allocator_stats(request, &stats);
    if (stats.is_known && stats.has_limit) {
        long long mebibytes = stats.limit >> 20, step = 1;
        while (mebibytes / step >= 1 << MEMORY_LIMIT_DIGITS)
            step *= 2;
        snprintf(text, sizeof text, "%lld MiB", mebibytes / step * step);
    }
    oncecache_key_add_text(key, "memory_limit", text);
}

Refusal gpu_add(oncecache_key *key, const Request *request) {
    for (size_t i = 0; i < COUNT_OF(variables_that_name_files); i++)
        if (getenv(variables_that_name_files[i]))
            return REFUSAL_FLAG_INPUT;
    TRY_CACHEABLE(compiler_add(key));
    memory_limit_add(key, request);
    return target_add(key, request);
}
