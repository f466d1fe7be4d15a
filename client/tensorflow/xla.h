/*
 * The C++ functions and objects of TensorFlow 2.21 that this library uses, as C sees them on x86-64
 * with libstdc++. A function that returns an object takes that object's address as its first
 * argument. The adapter loads this library only into builds that it knows by their bytes. That
 * their headers match these layouts is what tests/scenarios/tensorflow/layouts.cc checks.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct LocalClient LocalClient;
typedef struct HloModule HloModule;
typedef struct Shape Shape;

/* Room for an object that only TensorFlow's functions look into. */
#define OPAQUE_WORDS 1024
typedef struct Opaque {
    void *words[OPAQUE_WORDS];
} Opaque;

/* std::string. It may point into itself, so it must not be moved. */
typedef struct String {
    char *data;
    size_t size;
    char local[16];
} String;

#define STRING_EMPTY(variable)                                                                     \
    { .data = (variable).local }

/* absl::Status, which is also the first member of each absl::StatusOr. */
typedef uintptr_t XlaStatus;
#define XLA_OK ((XlaStatus)1)

typedef struct StringOrError {
    XlaStatus status;
    String value;
} StringOrError;

typedef struct OpaqueOrError {
    XlaStatus status;
    Opaque value;
} OpaqueOrError;

typedef struct PointerOrError {
    XlaStatus status;
    void *value;
} PointerOrError;

/* A std::optional of tsl::AllocatorStats. */
typedef struct AllocatorStats {
    int64_t usage[4], limit;
    bool has_limit;
    int64_t reserved_and_pooled[9];
    bool is_known;
} AllocatorStats;

/* The vtable of tsl::Allocator, from where an object points into it. */
typedef struct AllocatorMethods {
    const void *before_stats[13];
    void (*stats)(AllocatorStats *out, void *allocator);
} AllocatorMethods;

typedef struct ModuleOrError {
    XlaStatus status;
    HloModule *value;
} ModuleOrError;

typedef struct Executable {
    const void *vtable;
    HloModule *module;
} Executable;

typedef struct LocalExecutable {
    const Executable *executable;
} LocalExecutable;

typedef struct ExecutableOrError {
    XlaStatus status;
    LocalExecutable *value;
} ExecutableOrError;

/* With a std::vector of them. */
typedef struct ExecutablesOrError {
    XlaStatus status;
    LocalExecutable **begin, **end, **capacity;
} ExecutablesOrError;

typedef struct HloModuleConfig {
    char before_flags[544];
    Opaque flags;
} HloModuleConfig;

typedef struct Computation {
    int64_t id;
    Opaque proto;
} Computation;

typedef struct CompilerClient {
    const void *vtable;
    LocalClient *client;
} CompilerClient;

/* The start of MarkForCompilationPassFlags. */
typedef struct JitFlags {
    int32_t levels_and_sizes[4];
    String ops_to_cluster, ops_to_exclude;
    bool debug, cpu_global_jit;
    int64_t fuel;
    bool checks_and_names[3];
    String persistent_cache_directory;
} JitFlags;

typedef struct HloPrintOptions {
    int64_t index_annotation_interval;
    int subcomputation_mode, computation_mode, indent;
    bool large_constants, only_essential_constants, original_value, metadata, only_op_name,
        backend_config, sort_backend_config, infeed_outfeed_config, compact_operands, layouts,
        result_shape, operand_shape, operand_names, program_shape, percent, control_dependencies,
        canonical_instruction_names, is_nested, ids, canonical_computations, extra_attributes,
        async_sugar, name_after_brace, full_replica_groups, parameter_number, channel_id,
        inline_stack_frames;
} HloPrintOptions;

/* xla::LocalClient::Compile */
typedef ExecutablesOrError *XlaCompile(ExecutablesOrError *out, LocalClient *client,
                                       const Computation *computation, const Shape *const *shapes,
                                       size_t shape_count, const Opaque *options);

typedef struct Xla {
    XlaCompile *compile;
    void (*load)(ExecutableOrError *out, LocalClient *, const String *, const Opaque *options);
    void (*serialize)(StringOrError *out, const CompilerClient *, const LocalExecutable *);
    void (*executable_destroy)(LocalExecutable **);
    /* The caller of `compile` whose result TensorFlow runs. */
    const void *build_executable;

    const void *(*platform)(const LocalClient *);
    const void *const *host_platform_vtable;
    const void *(*backend)(const LocalClient *);
    const void *(*thread_pool)(const void *backend);
    int (*thread_count)(const void *pool);
    int (*usable_cores)(void);
    bool (*requires_determinism)(void);
    bool (*allows_tensor_float)(void);
    const JitFlags *(*jit_flags)(void);

    /* NULL if the build lacks any member from here to `libdevice_find`, as tensorflow-cpu does. */
    const void *const *cuda_platform_vtable;
    int (*default_device)(const LocalClient *);
    void (*executor)(PointerOrError *out, const void *backend, int device);
    void (*gpu_make)(Opaque *out, void *executor);
    void (*gpu_destroy)(Opaque *gpu);
    void (*gpu_to_proto)(Opaque *out, const Opaque *gpu);
    void (*gpu_proto_destroy)(Opaque *proto);
    /* The adapter holds the allocator of the device that TensorFlow compiles for. */
    const void *(*options_adapter)(const Opaque *options);
    const void *const *adapter_vtable;
    void (*adapter_allocator)(PointerOrError *out, const void *adapter, int device);
    /* Each takes xla_gpu_cuda_data_dir. */
    void (*ptxas_find)(StringOrError *out, size_t size, const char *folder);
    void (*nvlink_find)(StringOrError *out, size_t size, const char *folder);
    void (*libdevice_find)(String *out, size_t size, const char *folder);

    int (*options_device)(const Opaque *options);
    void (*options_copy)(Opaque *out, const Opaque *options);
    void (*options_destroy)(Opaque *options);
    void (*options_to_proto)(OpaqueOrError *out, const Opaque *options);
    void (*options_proto_destroy)(Opaque *proto);
    Opaque *(*options_flags)(Opaque *options);
    void (*default_flags)(Opaque *out);
    void (*flags_destroy)(Opaque *flags);

    void (*config_from_proto)(OpaqueOrError *out, const Opaque *proto, const Opaque *flags,
                              const void *execution_options);
    void (*config_destroy)(Opaque *config);
    void (*module_from_proto)(ModuleOrError *out, const Opaque *proto, const Opaque *config,
                              void *buffer_assignment, bool preserve_ids);
    void (*module_print)(String *out, const HloModule *, const HloPrintOptions *);
    HloModuleConfig *(*module_config)(HloModule *);
    void (*module_delete)(HloModule *);
    void (*shape_print)(String *out, const Shape *, bool with_layout);

    bool (*proto_serialize)(const Opaque *proto, String *out);
    bool (*proto_print)(const Opaque *proto, String *out);
    bool (*proto_merge_text)(size_t size, const char *text, Opaque *proto);

    void (*status_print)(String *out, const XlaStatus *, int mode);
    void (*status_destroy)(XlaStatus *);
    void *(*allocate)(size_t);
    void (*deallocate)(void *);
} Xla;

extern Xla xla;

/* Fills `xla` from the handle of libtensorflow_cc. False if it lacks a symbol. */
bool xla_bind(void *tensorflow);

/* An object points past the two words at the start of its vtable. */
static inline bool object_is(const void *object, const void *const *vtable) {
    return object && vtable && *(const void *const *)object == vtable + 2;
}

void string_clear(String *string);

static inline void string_clear_cleanup(String *string) {
    string_clear(string);
}

/* Writes an error's text, cut to fit. */
void xla_status_describe(const XlaStatus *status, char *out, size_t capacity);
