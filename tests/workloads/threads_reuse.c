/* threads_reuse [--threads N] [--rounds N]
 *
 * Threads (4) allocate and free in churn, N times each (500), with frees so slow that an address is handed to another
 * thread before its free returns. Each then leaks one block in final_block.
 * Prints {allocations, frees, allocated_bytes, leaked_blocks, leaked_bytes, overlaps}; overlaps counts those reuses. */
#include <cuda_runtime_api.h>
#include <pthread.h>

#include "workload.h"

#define MAX_THREADS 64

static long threads, rounds;
static void *_Atomic being_freed[MAX_THREADS];
static _Atomic size_t overlaps, churned_bytes, leaked_bytes;

/* Different for each thread, but close enough to be served from the same addresses. */
static size_t block_bytes(long thread) { return 3000 + thread; }

FRAME void churn(long thread) {
    void *block;
    CHECK(cudaMalloc(&block, block_bytes(thread)));
    churned_bytes += block_bytes(thread);
    for (long other = 0; other < threads; other++)
        if (being_freed[other] == block) {
            overlaps++;
            break;
        }
    /* Sometimes hold the block until after that free has returned. */
    sleep_us(thread % 2 * 300);
    being_freed[thread] = block;
    CHECK(cudaFree(block));
    being_freed[thread] = NULL;
}

FRAME void final_block(long thread) {
    void *block;
    CHECK(cudaMalloc(&block, block_bytes(thread)));
    leaked_bytes += block_bytes(thread);
}

static void *work(void *thread) {
    for (long round = 0; round < rounds; round++)
        churn((long)thread);
    final_block((long)thread);
    return NULL;
}

int main(int argc, char **argv) {
    threads = number_option(argc, argv, "--threads", 4);
    rounds = number_option(argc, argv, "--rounds", 500);
    REQUIRE(threads <= MAX_THREADS);
    setenv("STANDIN_FREE_US", "200", false);
    CHECK(cudaSetDevice(0));
    workload_ready();

    pthread_t workers[MAX_THREADS];
    for (long i = 0; i < threads; i++)
        CHECK(pthread_create(&workers[i], NULL, work, (void *)i));
    for (long i = 0; i < threads; i++)
        CHECK(pthread_join(workers[i], NULL));

    printf("{\"allocations\":%ld,\"frees\":%ld,\"allocated_bytes\":%zu,\"leaked_blocks\":%ld,\"leaked_bytes\":%zu,"
           "\"overlaps\":%zu}\n",
           threads * (rounds + 1), threads * rounds, churned_bytes + leaked_bytes, threads, +leaked_bytes, +overlaps);
    workload_done();
}
