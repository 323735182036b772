/* Streams, events and synchronisation. All streams share one queue, which is only the time at which it drains. */
#include "driver.h"

static _Atomic uint64_t busy_until;

CUresult check_stream(CUstream stream) {
    TRY(check_context());
    return (uintptr_t)stream <= (uintptr_t)CU_STREAM_PER_THREAD ? CUDA_SUCCESS : handle_check(stream, STREAM);
}

static uint64_t work_left(void) {
    uint64_t end = busy_until, now = end ? now_ns() : 0;
    return end > now ? end - now : 0;
}

void queue_work(uint64_t duration_ns) {
    if (duration_ns)
        busy_until = now_ns() + work_left() + duration_ns;
}

void wait_for_work(void) { sleep_ns(work_left()); }

CUresult synchronize(void) {
    TRY(check_context());
    run_hook();
    sleep_ns(work_left() + settings.sync_ns);
    return CUDA_SUCCESS;
}

DRIVER(cuCtxSynchronize, (void)) { return synchronize(); }

DRIVER(cuCtxSynchronize_v2, (CUcontext context)) {
    return context && !object_of(context, CONTEXT) ? CUDA_ERROR_INVALID_CONTEXT : synchronize();
}

DRIVER(cuStreamCreate, (CUstream *stream, unsigned flags)) { return check_context() ?: handle_create(stream, STREAM); }
DRIVER(cuStreamCreateWithPriority, (CUstream *stream, unsigned flags, int priority)) {
    return body_cuStreamCreate(stream, flags);
}
DRIVER_V2(cuStreamDestroy, (CUstream stream)) { return handle_destroy(stream, STREAM); }
DRIVER_PTSZ(cuStreamSynchronize, (CUstream stream)) { return check_stream(stream) ?: synchronize(); }
DRIVER_PTSZ(cuStreamQuery, (CUstream stream)) { return work_left() ? CUDA_ERROR_NOT_READY : check_stream(stream); }

DRIVER_PTSZ(cuStreamWaitEvent, (CUstream stream, CUevent event, unsigned flags)) {
    return check_stream(stream) ?: handle_check(event, EVENT) ?: join_capture(stream, object_of(event, EVENT));
}

DRIVER(cuEventCreate, (CUevent *event, unsigned flags)) { return check_context() ?: handle_create(event, EVENT); }
DRIVER_V2(cuEventDestroy, (CUevent event)) { return handle_destroy(event, EVENT); }
DRIVER(cuEventSynchronize, (CUevent event)) { return handle_check(event, EVENT) ?: synchronize(); }
DRIVER(cuEventQuery, (CUevent event)) { return work_left() ? CUDA_ERROR_NOT_READY : handle_check(event, EVENT); }
DRIVER_PTSZ(cuEventRecord, (CUevent event, CUstream stream)) {
    return check_stream(stream) ?: handle_check(event, EVENT) ?: capture_event(stream, object_of(event, EVENT));
}

DRIVER_PTSZ(cuEventRecordWithFlags, (CUevent event, CUstream stream, unsigned flags)) {
    return body_cuEventRecord(event, stream);
}

DRIVER(cuIpcOpenEventHandle, (CUevent *event, CUipcEventHandle token)) { return body_cuEventCreate(event, 0); }

/* Host functions run at once, on the caller's thread. */
DRIVER_PTSZ(cuLaunchHostFunc, (CUstream stream, CUhostFn function, void *data)) {
    TRY(check_stream(stream));
    function(data);
    return CUDA_SUCCESS;
}

DRIVER_PTSZ(cuLaunchHostFunc_v2, (CUstream stream, CUhostFn function, void *data, unsigned mode)) {
    return body_cuLaunchHostFunc(stream, function, data);
}

DRIVER_PTSZ(cuStreamAddCallback, (CUstream stream, CUstreamCallback callback, void *data, unsigned flags)) {
    TRY(check_stream(stream));
    callback(stream, CUDA_SUCCESS, data);
    return CUDA_SUCCESS;
}

/* These only check their stream. */
#define QUEUES(name, ...)                                                                                              \
    DRIVER_PTSZ(name, (__VA_ARGS__)) { return check_stream(stream); }
#define OPERATES(name, ...)                                                                                            \
    QUEUES(name, CUstream stream, __VA_ARGS__, unsigned flags)                                                         \
    QUEUES(name##_v2, CUstream stream, __VA_ARGS__, unsigned flags)

OPERATES(cuStreamWriteValue32, CUdeviceptr address, cuuint32_t value)
OPERATES(cuStreamWriteValue64, CUdeviceptr address, cuuint64_t value)
OPERATES(cuStreamWaitValue32, CUdeviceptr address, cuuint32_t value)
OPERATES(cuStreamWaitValue64, CUdeviceptr address, cuuint64_t value)
OPERATES(cuStreamBatchMemOp, unsigned count, CUstreamBatchMemOpParams *operations)

#define RANGES CUdeviceptr *addresses, size_t *sizes, size_t count
#define PLACES CUmemLocation *places, size_t *firsts, size_t place_count
QUEUES(cuMemPrefetchBatchAsync, RANGES, PLACES, unsigned long long flags, CUstream stream)
QUEUES(cuMemDiscardAndPrefetchBatchAsync, RANGES, PLACES, unsigned long long flags, CUstream stream)
QUEUES(cuMemDiscardBatchAsync, RANGES, unsigned long long flags, CUstream stream)
