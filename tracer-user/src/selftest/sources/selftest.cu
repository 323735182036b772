// A program as users build one: with nvcc, and with whichever runtime that links by default. It follows the protocol
// of workload/mod.rs.
#include <stdio.h>
#include <stdlib.h>

#define CHECK(call)                                                                                                    \
    if (int status = (call)) {                                                                                         \
        printf("selftest: {\"error\":\"line %d gave error %d\"}\n", __LINE__, status);                                 \
        exit(1);                                                                                                       \
    }

const int LAUNCHES = 7, BLOCKS = 3, THREADS = 96;
const size_t BYTES = 2 << 20;

template <int WORDS> __global__ void selftest_shared(unsigned *counter) {
    __shared__ unsigned words[WORDS];
    words[threadIdx.x] = counter[threadIdx.x + 1] + 1;
    __syncthreads();
    atomicAdd(counter, words[blockDim.x - 1 - threadIdx.x]);
}

// NVIDIA does not say what the handle is through which CUDA 13 launches a kernel.
static const char *kernel_handle(const void *stub) {
#if CUDART_VERSION >= 13000
    cudaKernel_t handle, kernel;
    CHECK(__cudaGetKernel(&handle, stub));
    CHECK(cudaGetKernel(&kernel, stub));
    return (const void *)handle == stub ? "the stub" : handle == kernel ? "the CUkernel" : "neither stub nor CUkernel";
#else
    return stub ? "none before CUDA 13" : "";
#endif
}

int main() {
    setvbuf(stdout, NULL, _IOLBF, 0);
    CHECK(cudaSetDevice(0));
    puts("selftest: {}");
    if (getchar() == EOF)
        return 1;

    unsigned *counter, threads;
    void *lost;
    CHECK(cudaMalloc(&counter, BYTES));
    cudaError_t lost_status = cudaMalloc(&lost, 2 * BYTES); const int lost_line = __LINE__;
    CHECK(lost_status);
    CHECK(cudaMemset(counter, 0, BYTES));
    for (int i = 0; i < LAUNCHES; i++)
        selftest_shared<2048><<<BLOCKS, THREADS>>>(counter);
    CHECK(cudaGetLastError());
    CHECK(cudaMemcpy(&threads, counter, sizeof threads, cudaMemcpyDeviceToHost));
    CHECK(cudaFree(counter));

    const void *stub = (const void *)selftest_shared<2048>;
    cudaFuncAttributes attributes;
    int resident;
    CHECK(cudaFuncGetAttributes(&attributes, stub));
    CHECK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, stub, THREADS, 0));
    const char *handle = kernel_handle(stub);
    printf("selftest: {\"version\":%d,\"handle\":\"%s\",\"launches\":%d,\"grid\":[%d,1,1],\"block\":[%d,1,1],"
           "\"threads\":%u,\"lost_bytes\":%zu,\"lost_line\":%d,\"registers\":%d,\"shared_bytes\":%zu,\"resident\":%d}\n",
           CUDART_VERSION, handle, LAUNCHES, BLOCKS, THREADS, threads, 2 * BYTES, lost_line, attributes.numRegs,
           attributes.sharedSizeBytes, resident);
    while (getchar() != EOF) {
    }
}
