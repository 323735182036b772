/* burst [--pairs N]
 *
 * Allocates eight blocks in held_block, makes N (20,000) allocations in paired_block that are each freed at once, and
 * then frees the eight. Nothing leaks. Prints {allocations, frees, allocated_bytes}. */
#include <cuda_runtime_api.h>

#include "workload.h"

#define HELD 8
#define BLOCK_BYTES ((size_t)4096)

FRAME void held_block(void **block) { CHECK(cudaMalloc(block, BLOCK_BYTES)); }

FRAME void paired_block(void) {
    void *block;
    CHECK(cudaMalloc(&block, BLOCK_BYTES));
    CHECK(cudaFree(block));
}

int main(int argc, char **argv) {
    long pairs = number_option(argc, argv, "--pairs", 20000);
    CHECK(cudaSetDevice(0));
    workload_ready();

    void *held[HELD];
    for (volatile int i = 0; i < HELD; i++)
        held_block(&held[i]);
    for (long i = 0; i < pairs; i++)
        paired_block();
    for (int i = 0; i < HELD; i++)
        CHECK(cudaFree(held[i]));

    long blocks = pairs + HELD;
    printf("{\"allocations\":%ld,\"frees\":%ld,\"allocated_bytes\":%zu}\n", blocks, blocks, blocks * BLOCK_BYTES);
    workload_done();
}
