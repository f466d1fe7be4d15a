/* The CUDA runtime, over the null driver. The real one needs the driver's private interface. */
#include "null_gpu.h"

#include <cuda_runtime_api.h>
#include <string.h>

/* The two interfaces number their errors alike. */
#define DRIVER(call) ((cudaError_t)(call))

/* What the code that nvcc generates for `kernel<<<...>>>(...)` calls. No public header has these.
 */
void **__cudaRegisterFatBinary(void *image);
unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, void *stream);
cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared_bytes, void *stream);
cudaError_t __cudaGetKernel(const void **kernel, const void *host_function);
cudaError_t __cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments,
                               size_t shared_bytes, cudaStream_t stream);

static _Thread_local cudaLaunchConfig_t pushed;

void **__cudaRegisterFatBinary(void *image) {
    return null_handle();
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, void *stream) {
    pushed = (cudaLaunchConfig_t){grid, block, shared_bytes};
    return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared_bytes,
                                       void *stream) {
    *grid = pushed.gridDim;
    *block = pushed.blockDim;
    *shared_bytes = pushed.dynamicSmemBytes;
    return cudaSuccess;
}

cudaError_t __cudaGetKernel(const void **kernel, const void *host_function) {
    *kernel = host_function;
    return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments,
                               size_t shared_bytes, cudaStream_t stream) {
    return cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes, stream);
}

cudaError_t cudaLaunchKernel(const void *host_function, dim3 grid, dim3 block, void **arguments,
                             size_t shared_bytes, cudaStream_t stream) {
    return DRIVER(cuLaunchKernel(null_library_kernel(host_function), grid.x, grid.y, grid.z,
                                 block.x, block.y, block.z, shared_bytes, stream, arguments, NULL));
}

cudaError_t cudaGetFuncBySymbol(cudaFunction_t *kernel, const void *host_function) {
    *kernel = null_library_kernel(host_function);
    return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks, const void *kernel,
                                                                   int threads, size_t shared_bytes,
                                                                   unsigned flags) {
    return DRIVER(cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks, NULL, threads, shared_bytes));
}

const char *cudaGetErrorName(cudaError_t error) {
    return "an error of the null GPU";
}

const char *cudaGetErrorString(cudaError_t error) {
    return cudaGetErrorName(error);
}

cudaError_t cudaRuntimeGetVersion(int *version) {
    *version = CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int *version) {
    return DRIVER(cuDriverGetVersion(version));
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version,
                                             unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *status) {
    return DRIVER(cuGetProcAddress(name, function, (int)version, flags,
                                   (CUdriverProcAddressQueryResult *)status));
}

cudaError_t cudaGetDeviceCount(int *count) {
    return DRIVER(cuDeviceGetCount(count));
}

cudaError_t cudaGetDevice(int *device) {
    return DRIVER(cuCtxGetDevice(device));
}

cudaError_t cudaSetDevice(int device) {
    CUcontext context;
    cuDevicePrimaryCtxRetain(&context, device);
    return DRIVER(cuCtxSetCurrent(context));
}

cudaError_t cudaDeviceCanAccessPeer(int *can, int device, int peer) {
    return DRIVER(cuDeviceCanAccessPeer(can, device, peer));
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device) {
    return DRIVER(cuDeviceGetAttribute(value, (CUdevice_attribute)attribute, device));
}

static int attribute_of_all(enum cudaDeviceAttr attribute) {
    int value;
    cudaDeviceGetAttribute(&value, attribute, 0);
    return value;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device) {
    *properties = (struct cudaDeviceProp){
        .major = attribute_of_all(cudaDevAttrComputeCapabilityMajor),
        .multiProcessorCount = attribute_of_all(cudaDevAttrMultiProcessorCount),
        .warpSize = attribute_of_all(cudaDevAttrWarpSize),
        .maxThreadsPerBlock = attribute_of_all(cudaDevAttrMaxThreadsPerBlock),
        .maxThreadsPerMultiProcessor = attribute_of_all(cudaDevAttrMaxThreadsPerMultiProcessor),
        .maxBlocksPerMultiProcessor = attribute_of_all(cudaDevAttrMaxBlocksPerMultiprocessor),
        .regsPerBlock = attribute_of_all(cudaDevAttrMaxRegistersPerBlock),
        .regsPerMultiprocessor = attribute_of_all(cudaDevAttrMaxRegistersPerMultiprocessor),
        .sharedMemPerBlock = attribute_of_all(cudaDevAttrMaxSharedMemoryPerBlock),
        .sharedMemPerBlockOptin = attribute_of_all(cudaDevAttrMaxSharedMemoryPerBlockOptin),
        .sharedMemPerMultiprocessor = attribute_of_all(cudaDevAttrMaxSharedMemoryPerMultiprocessor),
        .memoryBusWidth = attribute_of_all(cudaDevAttrGlobalMemoryBusWidth),
        /* Smaller than an H100's, as Inductor fills a buffer of this size before each timing. */
        .l2CacheSize = 1 << 20,
    };
    for (int axis = 0; axis < 3; axis++) {
        properties->maxThreadsDim[axis] = attribute_of_all(cudaDevAttrMaxBlockDimX + axis);
        properties->maxGridSize[axis] = attribute_of_all(cudaDevAttrMaxGridDimX + axis);
    }
    cuDeviceGetName(properties->name, sizeof properties->name, device);
    cuDeviceGetUuid(&properties->uuid, device);
    return DRIVER(cuDeviceTotalMem(&properties->totalGlobalMem, device));
}

/* The members of CUDA 12's cudaDeviceProp that TensorFlow reads. CUDA 13 moved the last two. */
typedef struct Cuda12Properties {
    char up_to_minor[368], unread1[20];
    int multiProcessorCount;
    char unread2[232];
    int maxThreadsPerMultiProcessor;
    char unread3[404];
} Cuda12Properties;

cudaError_t cudaGetDeviceProperties_v2(Cuda12Properties *properties, int device);

cudaError_t cudaGetDeviceProperties_v2(Cuda12Properties *properties, int device) {
    struct cudaDeviceProp newer;
    cudaError_t error = cudaGetDeviceProperties(&newer, device);

    *properties = (Cuda12Properties){
        .multiProcessorCount = newer.multiProcessorCount,
        .maxThreadsPerMultiProcessor = newer.maxThreadsPerMultiProcessor,
    };
    memcpy(properties->up_to_minor, &newer, sizeof properties->up_to_minor);
    return error;
}

cudaError_t cudaMalloc(void **pointer, size_t size) {
    return DRIVER(cuMemAllocHost(pointer, size));
}

cudaError_t cudaHostAlloc(void **pointer, size_t size, unsigned flags) {
    return DRIVER(cuMemAllocHost(pointer, size));
}

cudaError_t cudaMemGetInfo(size_t *available, size_t *total) {
    return DRIVER(cuMemGetInfo(available, total));
}

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *attributes,
                                     const void *pointer) {
    *attributes = (struct cudaPointerAttributes){.type = cudaMemoryTypeUnregistered};
    return cudaSuccess;
}

cudaError_t cudaMemcpy(void *to, const void *from, size_t size, enum cudaMemcpyKind kind) {
    memmove(to, from, size);
    return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, enum cudaMemcpyKind kind,
                            cudaStream_t stream) {
    return cudaMemcpy(to, from, size, kind);
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
    return DRIVER(cuCtxGetStreamPriorityRange(least, greatest));
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags) {
    return DRIVER(cuStreamCreate(stream, flags));
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int priority) {
    return DRIVER(cuStreamCreate(stream, flags));
}

cudaError_t cudaEventCreate(cudaEvent_t *event) {
    return DRIVER(cuEventCreate(event, 0));
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
    return DRIVER(cuEventCreate(event, flags));
}

cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end) {
    return DRIVER(cuEventElapsedTime(milliseconds, start, end));
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
    return DRIVER(cuStreamBeginCapture(stream, (CUstreamCaptureMode)mode));
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *status) {
    return DRIVER(cuStreamIsCapturing(stream, (CUstreamCaptureStatus *)status));
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, enum cudaStreamCaptureStatus *status,
                                     unsigned long long *id, cudaGraph_t *graph,
                                     const cudaGraphNode_t **dependencies,
                                     const cudaGraphEdgeData **edges, size_t *count) {
    return DRIVER(cuStreamGetCaptureInfo(stream, (CUstreamCaptureStatus *)status, (cuuint64_t *)id,
                                         graph, dependencies, NULL, count));
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
    return DRIVER(cuStreamEndCapture(stream, graph));
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t *nodes, size_t *count) {
    return DRIVER(cuGraphGetNodes(graph, nodes, count));
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *executable, cudaGraph_t graph,
                                          unsigned long long flags) {
    return DRIVER(cuGraphInstantiateWithFlags(executable, graph, flags));
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
    return DRIVER(cuGraphLaunch(executable, stream));
}
