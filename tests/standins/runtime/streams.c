/* Streams and events. */
#include "runtime.h"

RUNTIME(cudaStreamCreate, (cudaStream_t *stream)) { return IN_CONTEXT(cuStreamCreate, stream, 0); }
RUNTIME(cudaStreamCreateWithFlags, (cudaStream_t *stream, unsigned flags)) {
    return IN_CONTEXT(cuStreamCreate, stream, flags);
}

RUNTIME(cudaStreamCreateWithPriority, (cudaStream_t *stream, unsigned flags, int priority)) {
    return IN_CONTEXT(cuStreamCreateWithPriority, stream, flags, priority);
}

RUNTIME(cudaStreamDestroy, (cudaStream_t stream)) { return IN_CONTEXT(cuStreamDestroy_v2, stream); }
RUNTIME_PTSZ(cudaStreamSynchronize, (cudaStream_t stream)) { return IN_CONTEXT(cuStreamSynchronize, stream); }
RUNTIME_PTSZ(cudaStreamQuery, (cudaStream_t stream)) { return IN_CONTEXT(cuStreamQuery, stream); }

RUNTIME_PTSZ(cudaStreamWaitEvent, (cudaStream_t stream, cudaEvent_t event, unsigned flags)) {
    return IN_CONTEXT(cuStreamWaitEvent, stream, event, flags);
}

RUNTIME(cudaDeviceGetStreamPriorityRange, (int *least, int *greatest)) {
    if (least)
        *least = 0;
    if (greatest)
        *greatest = -5;
    return cudaSuccess;
}

RUNTIME(cudaEventCreate, (cudaEvent_t *event)) { return IN_CONTEXT(cuEventCreate, event, 0); }
RUNTIME(cudaEventCreateWithFlags, (cudaEvent_t *event, unsigned flags)) {
    return IN_CONTEXT(cuEventCreate, event, flags);
}
RUNTIME(cudaEventDestroy, (cudaEvent_t event)) { return IN_CONTEXT(cuEventDestroy_v2, event); }
RUNTIME(cudaEventSynchronize, (cudaEvent_t event)) { return IN_CONTEXT(cuEventSynchronize, event); }
RUNTIME(cudaEventQuery, (cudaEvent_t event)) { return IN_CONTEXT(cuEventQuery, event); }
RUNTIME_PTSZ(cudaEventRecord, (cudaEvent_t event, cudaStream_t stream)) {
    return IN_CONTEXT(cuEventRecord, event, stream);
}

RUNTIME_PTSZ(cudaEventRecordWithFlags, (cudaEvent_t event, cudaStream_t stream, unsigned flags)) {
    return IN_CONTEXT(cuEventRecordWithFlags, event, stream, flags);
}

RUNTIME(cudaIpcOpenEventHandle, (cudaEvent_t *event, cudaIpcEventHandle_t token)) {
    return IN_CONTEXT(cuIpcOpenEventHandle, event, (CUipcEventHandle){0});
}

RUNTIME_PTSZ(cudaLaunchHostFunc, (cudaStream_t stream, cudaHostFn_t function, void *data)) {
    return IN_CONTEXT(cuLaunchHostFunc, stream, function, data);
}

RUNTIME_PTSZ(cudaStreamAddCallback, (cudaStream_t stream, cudaStreamCallback_t callback, void *data, unsigned flags)) {
    return IN_CONTEXT(cuStreamAddCallback, stream, (CUstreamCallback)(void *)callback, data, flags);
}

#if CUDA_VERSION >= 13000
RUNTIME_PTSZ(cudaLaunchHostFunc_v2, (cudaStream_t stream, cudaHostFn_t function, void *data, unsigned mode)) {
    return IN_CONTEXT(cuLaunchHostFunc_v2, stream, function, data, mode);
}

RUNTIME(cudaExecutionCtxStreamCreate,
        (cudaStream_t *stream, cudaExecutionContext_t context, unsigned flags, int priority)) {
    return body_cudaStreamCreateWithPriority(stream, flags, priority);
}

#define PREFETCHES(name)                                                                                               \
    RUNTIME_PTSZ(cuda##name, (void **pointers, size_t *sizes, size_t count, struct cudaMemLocation *places,            \
                              size_t *firsts, size_t place_count, unsigned long long flags, cudaStream_t stream)) {    \
        return IN_CONTEXT(cu##name, (CUdeviceptr *)pointers, sizes, count, (CUmemLocation *)places, firsts,            \
                          place_count, flags, stream);                                                                 \
    }
PREFETCHES(MemPrefetchBatchAsync)
PREFETCHES(MemDiscardAndPrefetchBatchAsync)

RUNTIME_PTSZ(cudaMemDiscardBatchAsync,
             (void **pointers, size_t *sizes, size_t count, unsigned long long flags, cudaStream_t stream)) {
    return IN_CONTEXT(cuMemDiscardBatchAsync, (CUdeviceptr *)pointers, sizes, count, flags, stream);
}
#endif
