/* Built twice, with different ALLOCATE and FRAME_BYTES: the same code addresses get other names and unwind rules. */
#include <cuda_runtime_api.h>

__attribute__((noipa)) static int ALLOCATE(size_t bytes) {
    void *frame[FRAME_BYTES / sizeof(void *)];
    return cudaMalloc(frame, bytes) != cudaSuccess;
}

int plugin_run(size_t bytes) { return -ALLOCATE(bytes); }
