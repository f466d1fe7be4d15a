/*
 * Finds TensorFlow's functions by their mangled names. Those names spell out the types of the
 * arguments, and the releases of Abseil and the C++ library, so another build lacks some of them.
 */
#include "client/tensorflow/xla.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/macros.h"

#define ABSL "4absl12lts_20250814"
#define STRING "NSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
#define STRING_VIEW "St17basic_string_viewIcSt11char_traitsIcEE"
#define SYMBOL(member, name)                                                                       \
    { offsetof(Xla, member), name }

static const struct {
    size_t offset;
    const char *name;
} symbols[] = {
    SYMBOL(compile, "_ZN3xla11LocalClient7CompileERKNS_14XlaComputationEN" ABSL
                    "4SpanIKPKNS_5ShapeEEERKNS_22ExecutableBuildOptionsE"),
    SYMBOL(load, "_ZN3xla11LocalClient4LoadERK" STRING "RKNS_22ExecutableBuildOptionsE"),
    SYMBOL(serialize, "_ZN10tensorflow23XlaDeviceCompilerClient19SerializeExecutableB5cxx11ERKN3xla"
                      "15LocalExecutableE"),
    SYMBOL(executable_destroy,
           "_ZNSt10unique_ptrIN3xla15LocalExecutableESt14default_deleteIS1_EED2Ev"),
    SYMBOL(build_executable, "_ZN10tensorflow23XlaDeviceCompilerClient15BuildExecutableERKNS_"
                             "11XlaCompiler7OptionsERKNS_20XlaCompilationResultE"),

    SYMBOL(platform, "_ZNK3xla11LocalClient8platformEv"),
    SYMBOL(host_platform_vtable, "_ZTVN15stream_executor4host12HostPlatformE"),
    SYMBOL(cuda_platform_vtable, "_ZTVN15stream_executor3gpu12CudaPlatformE"),
    SYMBOL(backend, "_ZNK3xla11LocalClient7backendEv"),
    SYMBOL(thread_pool, "_ZNK3xla7Backend26eigen_intra_op_thread_poolEv"),
    SYMBOL(thread_count, "_ZNK3tsl6thread10ThreadPool10NumThreadsEv"),
    SYMBOL(usable_cores, "_ZN3tsl4port18NumSchedulableCPUsEv"),
    SYMBOL(requires_determinism, "_ZN3tsl21OpDeterminismRequiredEv"),
    SYMBOL(allows_tensor_float, "_ZN3tsl33tensor_float_32_execution_enabledEv"),
    SYMBOL(jit_flags, "_ZN10tensorflow30GetMarkForCompilationPassFlagsEv"),

    SYMBOL(default_device, "_ZNK3xla11LocalClient22default_device_ordinalEv"),
    SYMBOL(executor, "_ZNK3xla7Backend15stream_executorEi"),
    SYMBOL(gpu_make, "_ZN3xla3gpu15GpuTargetConfigC1EPN15stream_executor14StreamExecutorE"),
    SYMBOL(gpu_destroy, "_ZN3xla3gpu15GpuTargetConfigD2Ev"),
    SYMBOL(gpu_to_proto, "_ZNK3xla3gpu15GpuTargetConfig7ToProtoEv"),
    SYMBOL(gpu_proto_destroy, "_ZN15stream_executor20GpuTargetConfigProtoD1Ev"),
    SYMBOL(options_adapter, "_ZNK3xla22ExecutableBuildOptions16device_allocatorEv"),
    SYMBOL(adapter_vtable, "_ZTVN15stream_executor18TfAllocatorAdapterE"),
    SYMBOL(adapter_allocator, "_ZN15stream_executor18TfAllocatorAdapter12GetAllocatorEi"),
    SYMBOL(ptxas_find, "_ZN15stream_executor19FindPtxAsExecutableB5cxx11E" STRING_VIEW),
    SYMBOL(nvlink_find, "_ZN15stream_executor20FindNvlinkExecutableB5cxx11E" STRING_VIEW),
    SYMBOL(libdevice_find, "_ZN3xla3gpu5nvptx13LibDevicePathB5cxx11E" STRING_VIEW),

    SYMBOL(options_device, "_ZNK3xla22ExecutableBuildOptions14device_ordinalEv"),
    SYMBOL(options_copy, "_ZN3xla22ExecutableBuildOptionsC2ERKS0_"),
    SYMBOL(options_destroy, "_ZN3xla22ExecutableBuildOptionsD2Ev"),
    SYMBOL(options_to_proto, "_ZNK3xla22ExecutableBuildOptions7ToProtoEv"),
    SYMBOL(options_proto_destroy, "_ZN3xla27ExecutableBuildOptionsProtoD1Ev"),
    SYMBOL(options_flags, "_ZN3xla22ExecutableBuildOptions21mutable_debug_optionsEv"),
    SYMBOL(default_flags, "_ZN3xla32DefaultDebugOptionsIgnoringFlagsEv"),
    SYMBOL(flags_destroy, "_ZN3xla12DebugOptionsD1Ev"),

    SYMBOL(config_from_proto, "_ZN3xla9HloModule27CreateModuleConfigFromProtoERKNS_14HloModuleProto"
                              "ERKNS_12DebugOptionsEPKNS_16ExecutionOptionsE"),
    SYMBOL(config_destroy, "_ZN3xla15HloModuleConfigD2Ev"),
    SYMBOL(module_from_proto, "_ZN3xla9HloModule15CreateFromProtoERKNS_14HloModuleProtoERKNS_"
                              "15HloModuleConfigEPNS_21BufferAssignmentProtoEb"),
    SYMBOL(module_print, "_ZNK3xla9HloModule8ToStringB5cxx11ERKNS_15HloPrintOptionsE"),
    SYMBOL(module_config, "_ZN3xla9HloModule14mutable_configEv"),
    SYMBOL(module_delete, "_ZN3xla9HloModuleD0Ev"),
    SYMBOL(shape_print, "_ZNK3xla5Shape8ToStringB5cxx11Eb"),

    SYMBOL(proto_serialize,
           "_ZN3tsl30SerializeToStringDeterministicERKN6google8protobuf11MessageLiteEP" STRING),
    SYMBOL(proto_print, "_ZN6google8protobuf10TextFormat13PrintToStringERKNS0_7MessageEP" STRING),
    SYMBOL(proto_merge_text,
           "_ZN6google8protobuf10TextFormat15MergeFromStringE" STRING_VIEW "PNS0_7MessageE"),

    SYMBOL(status_print, "_ZNK" ABSL "6Status8ToStringB5cxx11ENS0_18StatusToStringModeE"),
    SYMBOL(status_destroy, "_ZN" ABSL "6StatusD2Ev"),
    SYMBOL(allocate, "_Znwm"),
    SYMBOL(deallocate, "_ZdlPv"),
};

Xla xla;

static void *symbol_find(void *tensorflow, size_t offset, const char *name) {
    /* An allocator such as tcmalloc replaces these two for TensorFlow as well. */
    bool replaceable = offset == offsetof(Xla, allocate) || offset == offsetof(Xla, deallocate);
    void *global = replaceable ? dlsym(RTLD_DEFAULT, name) : NULL;

    return global ? global : dlsym(tensorflow, name);
}

static bool symbol_is_for_cuda(size_t offset) {
    return offset >= offsetof(Xla, cuda_platform_vtable) && offset <= offsetof(Xla, libdevice_find);
}

bool xla_bind(void *tensorflow) {
    _Static_assert(COUNT_OF(symbols) * sizeof(void *) == sizeof xla, "each member has a symbol");

    bool has_cuda = true;
    for (size_t i = 0; i < COUNT_OF(symbols); i++) {
        void *address = symbol_find(tensorflow, symbols[i].offset, symbols[i].name);
        if (!address && !symbol_is_for_cuda(symbols[i].offset))
            return false;
        has_cuda = has_cuda && address;
        memcpy((char *)&xla + symbols[i].offset, &address, sizeof address);
    }
    if (!has_cuda)
        xla.cuda_platform_vtable = NULL;
    return true;
}

void string_clear(String *string) {
    if (string->data != string->local)
        xla.deallocate(string->data);
    *string = (String)STRING_EMPTY(*string);
}

void xla_status_describe(const XlaStatus *status, char *out, size_t capacity) {
    AUTO(string_clear) String text = STRING_EMPTY(text);

    xla.status_print(&text, status, 0);
    snprintf(out, capacity, "%s", text.data);
}
