# The null GPU (null_gpu.h): a library for each of NVIDIA's that will not start without a GPU.

find_package(CUDAToolkit 13 QUIET)
if(NOT CUDAToolkit_FOUND)
    return()
endif()
find_library(CUDA_cudnn_LIBRARY cudnn HINTS ${CUDAToolkit_LIBRARY_DIR})
find_library(CUDA_nccl_LIBRARY nccl HINTS ${CUDAToolkit_LIBRARY_DIR})
if(NOT CUDA_cudnn_LIBRARY OR NOT CUDA_nccl_LIBRARY)
    return()
endif()

set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/lib)
set(CMAKE_C_VISIBILITY_PRESET default)
include_directories(SYSTEM ${CUDAToolkit_INCLUDE_DIRS})
add_compile_options(-Wno-unused-parameter -Wno-deprecated-declarations)

# PyTorch links to these, which the toolkit's NCCL may be too old to have.
set(nccl_newer
    ncclAllGatherConfig ncclAllReduceConfig ncclAlltoAllConfig ncclBroadcastConfig ncclGatherConfig
    ncclReduceConfig ncclReduceScatterConfig ncclCommGetUniqueId ncclCommGrow ncclCommMemStats
    ncclCommResume ncclCommSuspend ncclGetLsaMultimemDevicePointer ncclGetMultimemDeviceLeInfo
    ncclGetPeerDeviceLeInfo ncclGetPeerDevicePointer ncclPutSignal ncclSetEncryption ncclSignal
    ncclWaitSignal ncclWinGetUserPtr)

# null_library(NAME VERSION REAL_LIBRARY SOURCE...): exports every function of the real library.
function(null_library name version real)
    set(script ${CMAKE_CURRENT_SOURCE_DIR}/defaults.sh)
    add_custom_command(OUTPUT ${name}_defaults.c DEPENDS ${script}
        COMMAND ${script} ${real} ${${name}_newer} > ${name}_defaults.c)
    add_library(null_${name} SHARED ${ARGN} ${name}_defaults.c)
    set_source_files_properties(${name}_defaults.c PROPERTIES COMPILE_OPTIONS "-w;-O0;-g0")
    set_target_properties(null_${name} PROPERTIES OUTPUT_NAME ${name} SOVERSION ${version})
    # NVIDIA's libraries give each symbol their soname as its version.
    target_link_options(null_${name} PRIVATE LINKER:--default-symver,-Bsymbolic)
    if(NOT name STREQUAL cuda)
        target_link_libraries(null_${name} PRIVATE null_cuda)
    endif()
endfunction()

null_library(cuda 1 ${CUDA_cuda_driver_LIBRARY} devices.c memory.c kernels.c streams.c)
target_link_libraries(null_cuda PRIVATE ${CMAKE_DL_LIBS})
null_library(cudart 13 ${CUDA_cudart_LIBRARY} cudart.c cute_runtime.c)
null_library(cublas 13 ${CUDA_cublas_LIBRARY} cublas.c)
null_library(cublasLt 13 ${CUDA_cublasLt_LIBRARY} cublaslt.c)
null_library(cudnn 9 ${CUDA_cudnn_LIBRARY} cudnn.c)
null_library(nccl 2 ${CUDA_nccl_LIBRARY} nccl.c)

add_library(null_nvml SHARED nvml.c)
set_target_properties(null_nvml PROPERTIES OUTPUT_NAME nvidia-ml SOVERSION 1)
