/* A heap block that is allocated inside a CUDA call, whose return address the kernel has replaced.
 *
 * `allocate_on_device` calls `cudaMalloc` three times, and each call leaks 4321 bytes of the heap. */
#include <cuda_runtime_api.h>

#include "workload.h"

void standin_set_hook(void (*hook)(void));

static void *volatile kept;

FRAME static void leak_inside(void) { kept = malloc(4321); }

FRAME static void allocate_on_device(void) {
    void *block;
    CHECK(cudaMalloc(&block, KIB));
    CHECK(cudaFree(block));
}

int main(void) {
    standin_set_hook(leak_inside);
    workload_ready();
    for (volatile int i = 0; i < 3; i++) {
        allocate_on_device();
        /* Long enough for the rules of the first stack to be installed, so that the kernel walks the later ones. */
        sleep_us(200000);
    }
    workload_done();
}
