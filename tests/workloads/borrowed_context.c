/* borrowed_context
 *
 * Allocates 1 MiB on device 1 through the runtime. Another thread then makes the runtime's context current through
 * the driver, as a library's worker does, and allocates 2 MiB. A library then retains and releases that context, which
 * frees nothing. It prints nothing, and needs two devices. */
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <pthread.h>

#include "workload.h"

static void *borrow(void *context) {
    CUdeviceptr block;
    CHECK(cuCtxPushCurrent(context));
    CHECK(cuMemAlloc(&block, 2 * MIB));
    return NULL;
}

int main(void) {
    void *block;
    CUcontext context;
    pthread_t thread;
    workload_ready();
    CHECK(cudaSetDevice(1));
    CHECK(cudaMalloc(&block, MIB));
    CHECK(cuCtxGetCurrent(&context));
    CHECK(pthread_create(&thread, NULL, borrow, context));
    CHECK(pthread_join(thread, NULL));
    CHECK(cuDevicePrimaryCtxRetain(&context, 1));
    CHECK(cuDevicePrimaryCtxRelease(1));
    CHECK(cudaMemset(block, 0, MIB));
    workload_done();
}
