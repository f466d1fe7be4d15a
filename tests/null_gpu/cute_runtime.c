/* What the host code of a CuTe DSL kernel calls. CuTe DSL's runtime has these from a static copy of
 * cudart, which needs the driver's private interface. Ours are found first, being preloaded. */
#include "null_gpu.h"

#include <cuda_runtime_api.h>

/* No public header has these. They take what the functions without the underscore take. */
#pragma GCC diagnostic ignored "-Wmissing-prototypes"

CUresult _cudaLibraryLoadData(CUmodule *library, const void *image) {
    return cuModuleLoadData(library, image);
}

CUresult _cudaLibraryGetKernel(CUfunction *kernel, CUmodule library, const char *name) {
    return cuModuleGetFunction(kernel, library, name);
}

CUresult _cudaGetDevice(CUdevice *device) {
    return cuCtxGetDevice(device);
}

cudaError_t _cudaSetDevice(int device) {
    return cudaSetDevice(device);
}

CUresult _cudaDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    return cuDeviceGetAttribute(value, attribute, device);
}

CUresult _cuKernelGetAttribute(int *value, CUfunction_attribute attribute, CUfunction kernel) {
    return cuFuncGetAttribute(value, attribute, kernel);
}

CUresult _cudaFuncSetAttribute(void) {
    return CUDA_SUCCESS;
}

CUresult _cudaKernelSetAttributeForDevice(void) {
    return CUDA_SUCCESS;
}

CUresult _cudaLaunchKernelEx(const cudaLaunchConfig_t *shape, CUfunction kernel, void **arguments) {
    return cuLaunchKernel(kernel, shape->gridDim.x, shape->gridDim.y, shape->gridDim.z,
                          shape->blockDim.x, shape->blockDim.y, shape->blockDim.z,
                          shape->dynamicSmemBytes, shape->stream, arguments, NULL);
}

/* What a function for TVM-FFI calls first, with two functions of its own module. */
int cuda_dialect_init_library_once(CUmodule *library, int (*init)(CUmodule *),
                                   int (*load_to_device)(CUmodule *, int)) {
    CUdevice device;
    if (*library)
        return CUDA_SUCCESS;
    cuCtxGetDevice(&device);
    int error = init(library);
    return error ? error : load_to_device(library, device);
}

void cuda_dialect_unload_library_once(CUmodule *library) {
}
