/* The part of every_call.c for what a stream takes besides copies and kernels, for polls, and for green contexts. */
#pragma once

#include "tally.h"

static void on_host(void *count) { ++*(int *)count; }

static void runtime_callback(cudaStream_t stream, cudaError_t status, void *count) {
    (void)stream, (void)status;
    on_host(count);
}

static void runtime_stream_work(cudaStream_t stream) {
    static int ran;
    cudaEvent_t event;
    CALL(cudaInitDevice, 1, 0, 0);
    CALL(cudaIpcOpenEventHandle, &event, (cudaIpcEventHandle_t){0});
    CALL(cudaEventQuery, event);
    CALL(cudaEventDestroy, event);
    PTSZ(CALL, cudaStreamQuery, stream);
    PTSZ(CALL, cudaLaunchHostFunc, stream, on_host, &ran);
    PTSZ(CALL, cudaStreamAddCallback, stream, runtime_callback, &ran, 0);
    REQUIRE(ran == 4);
#if CUDA_VERSION >= 13000
    PTSZ(CALL, cudaLaunchHostFunc_v2, stream, on_host, &ran, 0);
    PTSZ(CALL, cudaMemPrefetchBatchAsync, NULL, NULL, 0, NULL, NULL, 0, 0, stream);
    PTSZ(CALL, cudaMemDiscardAndPrefetchBatchAsync, NULL, NULL, 0, NULL, NULL, 0, 0, stream);
    PTSZ(CALL, cudaMemDiscardBatchAsync, NULL, NULL, 0, 0, stream);
    CALL(cudaExecutionCtxStreamCreate, &stream, NULL, 0, 0);
    CALL(cudaStreamDestroy, stream);
#endif
}

#if CUDA_VERSION >= 13000
static void driver_callback(CUstream stream, CUresult status, void *count) {
    (void)stream, (void)status;
    on_host(count);
}

#define EACH_FORM(function, ...) (PTSZ(CALL, function, __VA_ARGS__), PTSZ(CALL, function##_v2, __VA_ARGS__))

static void driver_stream_work(CUstream stream, CUdeviceptr address) {
    static int ran;
    CUevent event;
    CALL(cuIpcOpenEventHandle, &event, (CUipcEventHandle){0});
    CALL(cuEventQuery, event);
    CALL(cuEventDestroy_v2, event);
    PTSZ(CALL, cuStreamQuery, stream);
    PTSZ(CALL, cuLaunchHostFunc, stream, on_host, &ran);
    PTSZ(CALL, cuLaunchHostFunc_v2, stream, on_host, &ran, 0);
    PTSZ(CALL, cuStreamAddCallback, stream, driver_callback, &ran, 0);
    REQUIRE(ran == 6);
    EACH_FORM(cuStreamWriteValue32, stream, address, 1, 0);
    EACH_FORM(cuStreamWaitValue32, stream, address, 1, 0);
    EACH_FORM(cuStreamWriteValue64, stream, address, 1, 0);
    EACH_FORM(cuStreamWaitValue64, stream, address, 1, 0);
    EACH_FORM(cuStreamBatchMemOp, stream, 0, NULL, 0);
    PTSZ(CALL, cuMemPrefetchBatchAsync, NULL, NULL, 0, NULL, NULL, 0, 0, stream);
    PTSZ(CALL, cuMemDiscardAndPrefetchBatchAsync, NULL, NULL, 0, NULL, NULL, 0, 0, stream);
    PTSZ(CALL, cuMemDiscardBatchAsync, NULL, NULL, 0, 0, stream);

    CUgreenCtx green;
    CUcontext context;
    CALL(cuGreenCtxCreate, &green, NULL, 0, CU_GREEN_CTX_DEFAULT_STREAM);
    CALL(cuCtxFromGreenCtx, &context, green);
    CALL(cuGreenCtxStreamCreate, &stream, green, CU_STREAM_NON_BLOCKING, 0);
    CALL(cuStreamDestroy_v2, stream);
    CALL(cuGreenCtxDestroy, green);
}
#endif
