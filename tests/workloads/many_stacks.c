/* many_stacks [--paths N] [--depth N] [--free]
 *
 * N call paths (20,000) that each allocate one small block, then large_leak. A path is --depth frames (32) of go_left
 * and go_right, chosen by the bits of its number. With --free, the small blocks are freed at once.
 * Prints {paths, path_bytes, leak_bytes, outstanding_bytes}. */
#include <cuda_runtime_api.h>

#include "workload.h"

#define PATH_BYTES ((size_t)512)
#define LEAK_BYTES GIB

static bool free_blocks;

FRAME void small_block(void) {
    void *block;
    CHECK(cudaMalloc(&block, PATH_BYTES));
    if (free_blocks)
        CHECK(cudaFree(block));
}

void go_left(long path, long depth), go_right(long path, long depth);

static inline __attribute__((always_inline)) void follow(long path, long depth) {
    if (depth == 0)
        small_block();
    else
        (path & 1 ? go_right : go_left)(path >> 1, depth - 1);
    KEEP_FRAME();
}

FRAME void go_left(long path, long depth) { follow(path, depth); }
FRAME void go_right(long path, long depth) { follow(path, depth); }

FRAME void large_leak(void) {
    void *block;
    CHECK(cudaMalloc(&block, LEAK_BYTES));
}

int main(int argc, char **argv) {
    long paths = number_option(argc, argv, "--paths", 20000), depth = number_option(argc, argv, "--depth", 32);
    free_blocks = has_flag(argc, argv, "--free");
    REQUIRE(depth >= 63 || paths <= 1L << depth);
    CHECK(cudaSetDevice(0));
    workload_ready();

    for (long path = 0; path < paths; path++)
        follow(path, depth);
    large_leak();

    printf("{\"paths\":%ld,\"path_bytes\":%zu,\"leak_bytes\":%zu,\"outstanding_bytes\":%zu}\n", paths, PATH_BYTES,
           LEAK_BYTES, LEAK_BYTES + (free_blocks ? 0 : paths * PATH_BYTES));
    workload_done();
}
