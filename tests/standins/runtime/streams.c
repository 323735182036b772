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
