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
    return check_stream(stream) ?: handle_check(event, EVENT);
}

DRIVER(cuEventCreate, (CUevent *event, unsigned flags)) { return check_context() ?: handle_create(event, EVENT); }
DRIVER_V2(cuEventDestroy, (CUevent event)) { return handle_destroy(event, EVENT); }
DRIVER(cuEventSynchronize, (CUevent event)) { return handle_check(event, EVENT) ?: synchronize(); }
DRIVER(cuEventQuery, (CUevent event)) { return work_left() ? CUDA_ERROR_NOT_READY : handle_check(event, EVENT); }
DRIVER_PTSZ(cuEventRecord, (CUevent event, CUstream stream)) {
    return check_stream(stream) ?: handle_check(event, EVENT);
}

DRIVER_PTSZ(cuEventRecordWithFlags, (CUevent event, CUstream stream, unsigned flags)) {
    return body_cuEventRecord(event, stream);
}
