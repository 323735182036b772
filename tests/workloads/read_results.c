/* read_results [--wait]
 *
 * Makes 20 steps that each launch a kernel of one block and read 256 KiB back as PyTorch's `.cpu()` does: with
 * cudaMemcpyAsync to pageable memory, and then cudaStreamSynchronize. Prints {steps}.
 *
 *   --wait  waits for the kernel before each copy, so that the copy's time is its own */
#include <cuda.h>
#include <cuda_runtime_api.h>

#include "workload.h"

enum { STEPS = 20, BYTES = 256 << 10 };

int main(int argc, char **argv) {
    void *device, *host = calloc(1, BYTES);
    CUmodule module;
    CUfunction kernel;
    CHECK(cudaMalloc(&device, BYTES));
    CHECK(cuModuleLoadData(&module, "image"));
    CHECK(cuModuleGetFunction(&kernel, module, "matmul"));
    for (int step = 0; step < STEPS; step++) {
        CHECK(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL));
        if (has_flag(argc, argv, "--wait"))
            CHECK(cudaStreamSynchronize(NULL));
        CHECK(cudaMemcpyAsync(host, device, BYTES, cudaMemcpyDeviceToHost, NULL));
        CHECK(cudaStreamSynchronize(NULL));
    }
    printf("{\"steps\":%d}\n", STEPS);
}
