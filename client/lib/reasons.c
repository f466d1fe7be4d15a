#include "client/lib/reasons.h"

#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/quantity.h"

#define TRACING_PREFIX "autograd."

typedef struct Reason {
    const char *name; /* with a leading dot, it stands for that ending after any compiler */
    const char *cause, *way_out;
    bool passes; /* it needs no action, and is not printed during the job */
} Reason;

static const Reason reasons[] = {
    {"jax.host_callbacks", "The program has callbacks that cannot be loaded",
     "Use JAX 0.9 or later, and remove inspect_array_sharding"},
    {"jax.custom_partitioning", "The program uses custom partitioning",
     "See \"Custom partitioning\" in docs/jax.md"},
    {"jax.custom_passes", "The process has registered a compiler pass", "Run without that pass"},
    {"jax.cache_disabled", "jax_enable_compilation_cache is off", "Turn it on"},
    {"jax.layouts", "The program sets layouts, which this JAX or plugin loads wrongly",
     "Use JAX 0.10.2 or later, or the default layouts"},
    {"jax.pgle", "Profile-guided latency estimation is on",
     "Turn off jax_enable_pgle, and pass no fdo_profile"},
    {"jax.other_platform", "The backend is remote, or a plugin",
     "For a plugin, use `oncecache run --pjrt-plugins`"},
    {"jax.device_subset", "A TPU program does not use the job's first device",
     "Include that device in the program"},
    {"jax.serialized_after_hit", "The job serialized an executable that came from the cache",
     "Leave storing executables to oncecache"},
    {"jax.ranks_differ", "The ranks compile different versions of the program",
     "Give all ranks the same code, options and CUDA libraries"},
    {"jax.other_rank_missed", "Another rank had no entry, so all ranks compiled together",
     "The next run loads it", .passes = true},
    {"jax.compiled_again", "The ranks compiled this program earlier in the job",
     "Keep the compiled function, and do not call jax.clear_caches()"},
    {"jax.share_binary", "jax_share_binary_between_hosts is on",
     "Turn it off, and use `oncecache run --share-across-ranks`"},
    {"inductor.cache_disabled", "fx_graph_cache is off, or force_disable_caches is on",
     "Use the defaults of those two settings"},
    {"inductor.bypassed", "Torch has no key for the graph, as with a custom pass that lacks a uuid",
     "TORCH_LOGS=+torch._inductor.codecache shows the cause"},
    {"inductor.triton_settings",
     "Triton is set to dump or override kernels, or to bypass the cache",
     "Unset that TRITON_ variable"},
    {"inductor.unchecked_guards", "unsafe_skip_cache_dynamic_shape_guards is on", "Turn it off"},
    {"inductor.own_remote_cache", "Torch's remote cache is on",
     "Turn off fx_graph_remote_cache and enable_remote_autograd_cache"},
    {"inductor.preloaded",
     "The job loaded the graph itself, with torch.compiler.load_cache_artifacts",
     "Nothing needs to be done", .passes = true},
    {"inductor.debug_dumps", "TORCH_COMPILE_DEBUG_SAVE_REAL is on", "Unset it"},
    {"inductor.ahead_of_time", "The compile is for AOTInductor",
     "Keep the package that it builds, and load that"},
    {"autograd.tensor_subclass", "The graph uses a tensor subclass, whose code runs during tracing",
     "Its compiled graphs are still cached. To skip the tracing too, pass plain tensors"},
    {"autograd.custom_operator",
     "The graph has an operator of torch.library, whose code runs during tracing",
     "Its compiled graphs are still cached. To skip the tracing too, call the operator outside the "
     "graph"},
    {"autograd.callable", "The graph calls a function that Dynamo did not trace",
     "Its compiled graphs are still cached. To skip the tracing too, let Dynamo trace that "
     "function"},
    {"autograd.object", "The graph holds an object, such as a device mesh, that tracing reads",
     "Its compiled graphs are still cached. To skip the tracing too, keep the object out of the "
     "graph"},
    {"autograd.mode", "A TorchFunctionMode or TorchDispatchMode is active",
     "Its compiled graphs are still cached. To skip the tracing too, compile outside that mode"},
    {"autograd.float_guard", "Tracing has fixed the value of a float input",
     "Pass that value as a tensor"},
    {"autograd.settings_changed", "A setting changed between the forward and the backward pass",
     "Use the same settings for both"},
    {"autograd.bundled_backward", "bundled_autograd_cache is on, and the graph has a backward pass",
     "Turn that setting off"},
    {"autograd.bypassed", "Torch has no key for the traced result",
     "TORCH_LOGS=+torch._functorch._aot_autograd.autograd_cache shows the cause"},
    {"autograd.reads_rank", "Tracing read the process's rank",
     "Read the rank outside the compiled function"},
    {"triton.overridden", "The kernel is overridden by files",
     "Unset TRITON_KERNEL_OVERRIDE, ir_override and TRITON_SWAP_MIR"},
    {"triton.own_manager", "TRITON_CACHE_MANAGER names another cache", "Unset it"},
    {"triton.always_compile", "TRITON_ALWAYS_COMPILE is on", "Unset it"},
    {"triton.custom_passes", "The compiler has a plugin, a hook or instrumentation",
     "Run without that"},
    {"triton.reads_environment", "The kernel reads os.environ", "Pass the value as a tl.constexpr"},
    {"triton.reads_module", "The kernel uses a module that holds more than code and constants",
     "Pass the values that it needs as tl.constexpr"},
    {"triton.reads_unknown", "Python code in the compile reads something that no key can cover",
     "Read that before the launch, and pass the value as a tl.constexpr"},
    {"triton.other_backend", "The target is neither CUDA nor HIP",
     "Keep TRITON_CACHE_DIR between runs"},
    {"cute.diagnostics", "The compiler's warnings or remarks were asked for", "Turn them off"},
    {"cute.compile_to", "cute.compile_to runs its stages outside the cached pipeline",
     "Use cute.compile"},
    {"cute.reinstalled", "CuTe DSL was replaced after the process imported it", "Restart the job"},
    {"tensorflow.random_state", "The program has a stateful random operation",
     "Use tf.random.Generator or the stateless operations"},
    {"tensorflow.communication", "The program has a collective, or spans devices",
     "Move the communication out of the compiled function"},
    {"tensorflow.custom_call", "The program has a custom call, whose code no key can cover",
     "Move that operation out of the compiled function"},
    {"tensorflow.own_cache", "TF_XLA_FLAGS has --tf_xla_persistent_cache_directory",
     "Remove that flag"},
    {"tensorflow.debug_flag", "XLA_FLAGS has --xla_fuel or --xla_hlo_profile", "Remove that flag"},
    {"tensorflow.other_caller",
     "The compile is for experimental_get_compiler_ir, or goes through PJRT",
     "Leave --tf_xla_use_device_api off"},
    {"tensorflow.other_platform", "The program is for neither the CPU nor CUDA",
     "Use --tf_xla_persistent_cache_directory"},
    {"tensorflow.no_key", "XLA could not describe the program, as when it is over 2 GiB",
     "Pass large constants as arguments"},
    {"nvrtc.precompiled_header", "An option makes or uses a precompiled header",
     "Turn that off, as with CUPY_NVRTC_USE_PCH=0"},
    {"nvrtc.temporary_path", "The code would contain the path of a temporary folder",
     "Give the program a fixed name, or compile without line information and assertions"},
    {"nvrtc.flow_callback", "The program has a callback that may cancel the compile",
     "Do not call nvrtcSetFlowCallback"},
    {"nvrtc.compiled_again", "The same nvrtcProgram was compiled twice",
     "Create a new program for each compile"},
    {"nvrtc.interposed", "Another library interposes NVRTC's functions",
     "Run without that library"},
    {"nvrtc.compile_failed", "The program has an error", "NVRTC's log shows it", .passes = true},
    {"cc.unknown_compiler", "The compiler is not nvcc, gcc or clang itself",
     "Call the compiler directly, and not through ccache or distcc"},
    {"cc.not_a_compile", "The call compiles nothing", "Nothing needs to be done", .passes = true},
    {"cc.not_one_source", "The call has no source file, or several",
     "Compile each source in a call of its own"},
    {"cc.language", "The source is not C, C++ or CUDA", "Keep the output between runs"},
    {"cc.output_not_a_file", "The output is not a regular file", "Write it to a file"},
    {"cc.quoting", "A response file or a flag has quotes whose meaning is ambiguous",
     "Pass the flags without quotes or shell characters"},
    {"cc.probe_failed", "The compiler could not list the files that it reads",
     "ONCECACHE_CC_VERBOSE=1 shows its error"},
    {"cc.output_shared", "Another process wrote the same output during the compile",
     "Give each process its own output"},
    {"cc.random_names", "nvcc put its process id into symbol names", "Add --frandom-seed"},
    {".guard_miss", "The entry did not fit these sizes or outputs",
     "The next run loads the new result", .passes = true},
    {".fresh_cache", "The compile is inside torch's fresh_cache()", "Compile outside it"},
    {".foreign_code", "Your code inside the compiler reads something that no key can cover",
     "See \"Your code inside the compiler\" in docs/torch.md"},
    {".collective_compile", "The ranks communicate during the compile",
     "Turn off the pass or the setting that does so"},
    {".unmovable_dumps", "The dumps that were asked for cannot be written to one folder",
     "Dump only to a local folder, or not at all"},
    {".flag_input", "A flag names an input that no key can cover",
     "Remove that flag, or name a regular file that does not change"},
    {".cuda_tools", "A CUDA tool is missing, or changed while the process ran",
     "Check the CUDA toolkit, and restart the job"},
    {".folder_unusable", "The compiler's own folder cannot be written", "Make it writable"},
    {".unknown_flag", "An option is not known to be safe to cache", "Remove it, or report it"},
    {".unknown_option", "An option is not known to be safe to cache", "Remove it, or report it"},
    {".unknown_library", "A library is not one that is known to be safe to cache",
     "Upgrade oncecache, or report the library"},
    {".environment", "An environment variable changes what the compiler reads or writes",
     "Unset it"},
    {".time_macro", "The source uses __DATE__ or __TIME__", "Remove that macro"},
    {".hidden_input", "The compiler reads something that no key can cover",
     "Pass that input as a regular source or header file"},
    {".input_changed", "An input changed during the compile",
     "Let all inputs be written before the compile starts"},
    {".cannot_serialize", "The result cannot be serialized",
     "Upgrade the framework, or report the program"},
    {".will_not_load", "Two entries in a row would not load",
     "`oncecache explain` shows the error"},
    {".unrecognised", "This version of the framework is not one that oncecache knows",
     "Upgrade oncecache; `oncecache doctor` checks the adapter"},
    {".system_error", "A system call failed", "`oncecache doctor` checks the usual causes"},
};

static const Reason *reason_find(const char *name) {
    const char *ending = strrchr(name, '.');

    for (const Reason *reason = reasons; reason < reasons + COUNT_OF(reasons); reason++)
        if (strcmp(reason->name, name) == 0 || (ending && strcmp(reason->name, ending) == 0))
            return reason;
    return NULL;
}

bool reason_is_about_tracing(const char *reason) {
    return strncmp(reason, TRACING_PREFIX, strlen(TRACING_PREFIX)) == 0;
}

bool reason_recurs(const char *reason) {
    const Reason *known = reason_find(reason);
    return !known || !known->passes;
}

ReasonText reason_cause(const char *reason, const char *detail) {
    const Reason *known = reason_find(reason);
    ReasonText out = {""};

    /* A detail gets a label, as it may begin with a flag or a name, which takes no capital. */
    if (*detail)
        snprintf(out.text, sizeof out.text, "Details: %s%s", detail,
                 detail[strlen(detail) - 1] == '.' ? "" : ".");
    else if (known)
        snprintf(out.text, sizeof out.text, "%s.", known->cause);
    return out;
}

const char *reason_way_out(const char *reason) {
    const Reason *known = reason_find(reason);
    return known ? known->way_out : NULL;
}

ReasonText uncached_describe(const Pb__UncachedProgram *program) {
    ReasonText out;

    snprintf(
        out.text, sizeof out.text,
        reason_is_about_tracing(program->reason) ? "%s is traced in every run (%s), which took %s."
                                                 : "%s is not cached (%s), and took %s to compile.",
        program->name, program->reason, duration_readable(program->compile_ns / NS_PER_MS).text);
    return out;
}

ReasonText reason_describe(const char *reason, const char *detail) {
    const char *way_out = reason_way_out(reason);
    ReasonText out = reason_cause(reason, detail);
    size_t used = strlen(out.text);

    if (way_out)
        snprintf(out.text + used, sizeof out.text - used, " %s.", way_out);
    return out;
}
