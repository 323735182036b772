/* Devices. As in the real runtime, a thread's device is that of its current driver context. */
#include <dlfcn.h>

#include "runtime.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static CUcontext primaries[MAX_DEVICES];

/* Gets a primary context through no public function, and may retain it once it is current. */
static cudaError_t take_privately(int device, bool retains) {
    __typeof__(standin_primary_context) *take =
        dlsym(dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD), "standin_primary_context");
    TRY(remember((cudaError_t)take(&primaries[device], device)));
    if (!retains)
        return cudaSuccess;
    return CALL(cuCtxSetCurrent, primaries[device]) ?: CALL(cuDevicePrimaryCtxRetain, &primaries[device], device);
}

/* On a GPU, the cudaSetDevice of CUDA 13.0 makes the context current first, and retains it then. */
static cudaError_t take_primary(int device, bool is_chosen) {
    const char *order = getenv("STANDIN_RETAIN") ?: is_chosen ? "late" : NULL;
    return order ? take_privately(device, !strcmp(order, "late"))
                 : CALL(cuDevicePrimaryCtxRetain, &primaries[device], device);
}

static cudaError_t find_primary(int device, bool is_chosen, CUcontext *context) {
    TRY(load_driver());
    if (device < 0 || device >= MAX_DEVICES)
        return remember(cudaErrorInvalidDevice);
    pthread_mutex_lock(&lock);
    cudaError_t error = primaries[device] ? cudaSuccess : take_primary(device, is_chosen);
    *context = primaries[device];
    pthread_mutex_unlock(&lock);
    return error;
}

cudaError_t primary_context(int device, CUcontext *context) { return find_primary(device, false, context); }

RUNTIME(cudaSetDevice, (int device)) {
    CUcontext context;
    TRY(find_primary(device, true, &context));
    CUcontext current;
    TRY(CALL(cuCtxGetCurrent, &current));
    return current == context ? cudaSuccess : CALL(cuCtxSetCurrent, context);
}

cudaError_t bind_context(void) {
    CUcontext context;
    TRY(CALL(cuCtxGetCurrent, &context));
    return context ? cudaSuccess : body_cudaSetDevice(0);
}

RUNTIME(cudaGetDevice, (int *device)) {
    CUcontext context;
    TRY(CALL(cuCtxGetCurrent, &context));
    *device = 0;
#if CUDA_VERSION >= 13000
    return context ? CALL(cuCtxGetDevice_v2, device, context) : cudaSuccess;
#else
    return context ? CALL(cuCtxGetDevice, device) : cudaSuccess;
#endif
}

RUNTIME(cudaGetDeviceCount, (int *count)) { return CALL(cuDeviceGetCount, count); }

RUNTIME(cudaInitDevice, (int device, unsigned device_flags, unsigned flags)) {
    return primary_context(device, &(CUcontext){0});
}

RUNTIME(cudaDeviceReset, (void)) {
    int device;
    TRY(body_cudaGetDevice(&device));
    return CALL(cuDevicePrimaryCtxReset_v2, device);
}

RUNTIME(cudaDeviceSynchronize, (void)) {
#if CUDA_VERSION >= 13000
    return IN_CONTEXT(cuCtxSynchronize_v2, NULL);
#else
    return IN_CONTEXT(cuCtxSynchronize);
#endif
}

#if CUDA_VERSION >= 13000
RUNTIME(cudaExecutionCtxSynchronize, (cudaExecutionContext_t context)) { return body_cudaDeviceSynchronize(); }
#else
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
RUNTIME(cudaThreadSynchronize, (void)) { return body_cudaDeviceSynchronize(); }
RUNTIME(cudaThreadExit, (void)) { return body_cudaDeviceReset(); }
#endif

RUNTIME(cudaDriverGetVersion, (int *version)) { return CALL(cuDriverGetVersion, version); }

RUNTIME(cudaRuntimeGetVersion, (int *version)) {
    *version = CUDART_VERSION;
    return cudaSuccess;
}

RUNTIME(cudaDeviceGetAttribute, (int *value, enum cudaDeviceAttr attribute, int device)) {
    return CALL(cuDeviceGetAttribute, value, (CUdevice_attribute)attribute, device);
}

RUNTIME(cudaDeviceCanAccessPeer, (int *can, int device, int peer)) {
    return CALL(cuDeviceCanAccessPeer, can, device, peer);
}

RUNTIME(cudaGetDeviceProperties, (struct cudaDeviceProp * p, int device)) {
    memset(p, 0, sizeof *p);
    TRY(CALL(cuDeviceGetName, p->name, sizeof p->name, device));
    TRY(CALL(cuDeviceTotalMem_v2, &p->totalGlobalMem, device));
    int shared_bytes, most_shared_bytes, multiprocessor_shared_bytes;
    const struct {
        int *field;
        enum cudaDeviceAttr attribute;
    } fields[] = {
        {&p->major, cudaDevAttrComputeCapabilityMajor},
        {&p->minor, cudaDevAttrComputeCapabilityMinor},
        {&p->warpSize, cudaDevAttrWarpSize},
        {&p->multiProcessorCount, cudaDevAttrMultiProcessorCount},
        {&p->maxThreadsPerBlock, cudaDevAttrMaxThreadsPerBlock},
        {&p->maxThreadsPerMultiProcessor, cudaDevAttrMaxThreadsPerMultiProcessor},
        {&p->maxThreadsDim[0], cudaDevAttrMaxBlockDimX},
        {&p->maxThreadsDim[1], cudaDevAttrMaxBlockDimY},
        {&p->maxThreadsDim[2], cudaDevAttrMaxBlockDimZ},
        {&p->maxGridSize[0], cudaDevAttrMaxGridDimX},
        {&p->maxGridSize[1], cudaDevAttrMaxGridDimY},
        {&p->maxGridSize[2], cudaDevAttrMaxGridDimZ},
        {&p->unifiedAddressing, cudaDevAttrUnifiedAddressing},
        {&p->maxBlocksPerMultiProcessor, cudaDevAttrMaxBlocksPerMultiprocessor},
        {&p->regsPerBlock, cudaDevAttrMaxRegistersPerBlock},
        {&p->regsPerMultiprocessor, cudaDevAttrMaxRegistersPerMultiprocessor},
        {&p->pciBusID, cudaDevAttrPciBusId},
        {&shared_bytes, cudaDevAttrMaxSharedMemoryPerBlock},
        {&most_shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin},
        {&multiprocessor_shared_bytes, cudaDevAttrMaxSharedMemoryPerMultiprocessor},
    };
    for (size_t i = 0; i < sizeof fields / sizeof *fields; i++)
        TRY(body_cudaDeviceGetAttribute(fields[i].field, fields[i].attribute, device));
    p->sharedMemPerBlock = shared_bytes;
    p->sharedMemPerBlockOptin = most_shared_bytes;
    p->sharedMemPerMultiprocessor = multiprocessor_shared_bytes;
    return cudaSuccess;
}

#if CUDA_VERSION < 13000
ENTRY(cudaGetDeviceProperties_v2, cudaGetDeviceProperties)
#endif
