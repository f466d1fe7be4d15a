// Compiles only if client/tensorflow/xla.h agrees with the headers in TensorFlow's wheel.
#include <cstddef>
#include <cstdint>

#include "tensorflow/compiler/jit/flags.h"
#include "tensorflow/compiler/jit/xla_device_compiler_client.h"
#include "xla/backends/gpu/target_config/target_config.h"
#include "xla/service/cpu/executable.pb.h"
#include "xla/tsl/framework/allocator.h"

namespace ours {
#include "client/tensorflow/xla.h"
}

#define SAME_PLACE(our_type, our_member, their_type, their_member)                                 \
    static_assert(offsetof(ours::our_type, our_member) == offsetof(their_type, their_member))
#define SAME_OPTION(our_member, their_member)                                                      \
    SAME_PLACE(HloPrintOptions, our_member, xla::HloPrintOptions, their_member)

template <typename T> constexpr bool fits = sizeof(T) <= sizeof(ours::Opaque) && alignof(T) <= 8;

static_assert(fits<xla::ExecutableBuildOptions> && fits<xla::ExecutableBuildOptionsProto> &&
              fits<xla::DebugOptions> && fits<xla::HloModuleConfig> &&
              fits<xla::gpu::GpuTargetConfig> && fits<stream_executor::GpuTargetConfigProto>);
static_assert(sizeof(ours::StringOrError) == sizeof(absl::StatusOr<std::string>));
static_assert(sizeof(ours::ExecutablesOrError) == sizeof(absl::StatusOr<std::vector<void *>>));
static_assert(ours::XlaStatus{1} == absl::Status::CodeToInlinedRep(absl::StatusCode::kOk));

static_assert(sizeof(ours::AllocatorStats) == sizeof(std::optional<tsl::AllocatorStats>));
static_assert(offsetof(ours::AllocatorStats, is_known) == sizeof(tsl::AllocatorStats));
SAME_PLACE(AllocatorStats, limit, tsl::AllocatorStats, bytes_limit);
SAME_PLACE(Computation, proto, xla::XlaComputation, proto_);
SAME_PLACE(LocalExecutable, executable, xla::LocalExecutable, executable_);
SAME_PLACE(Executable, module, xla::Executable, hlo_module_);
SAME_PLACE(HloModuleConfig, flags, xla::HloModuleConfig, debug_options_);
SAME_PLACE(CompilerClient, client, tensorflow::XlaDeviceCompilerClient, client_);
SAME_PLACE(JitFlags, persistent_cache_directory, tensorflow::MarkForCompilationPassFlags,
           tf_xla_persistent_cache_directory);

static_assert(sizeof(ours::HloPrintOptions) == sizeof(xla::HloPrintOptions));
SAME_OPTION(subcomputation_mode, print_subcomputation_mode_);
SAME_OPTION(large_constants, print_large_constants_);
SAME_OPTION(backend_config, print_backend_config_);
SAME_OPTION(layouts, include_layout_in_shapes_);
SAME_OPTION(canonical_instruction_names, canonicalize_instruction_names_);
SAME_OPTION(extra_attributes, print_extra_attributes_);
SAME_OPTION(inline_stack_frames, print_inline_stack_frames_);
