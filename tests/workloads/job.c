/* job [--ms N] [--seed N] [--pause-us N] [--waiter] [--then FATE,...]
 *
 * Makes steps for --ms (1000). A step computes for a random time, and queues one to three fills and a copy. The pace
 * changes every few hundred steps, as --seed decides. Every 100th step leaks a block in keep_block, and so does the first.
 * Prints {fills, copies, blocks}. With --then it first meets each fate: it asks for too much memory (run-out), waits for
 * the GPU (block), or sends itself SIGKILL (die) or SIGTERM (stop). With --waiter a second thread waits for the GPU
 * during the steps. */
#include <cuda_runtime_api.h>
#include <pthread.h>
#include <signal.h>

#include "workload.h"

enum { BLOCK_BYTES = 4096, STEPS_PER_BLOCK = 100, STEPS_PER_PHASE = 300 };

FRAME static void keep_block(void) {
    void *block;
    CHECK(cudaMalloc(&block, BLOCK_BYTES));
    KEEP_FRAME();
}

/* It stays in registers. A loop through memory runs at one of two speeds on some processors, and any trap switches them. */
FRAME static void compute(long rounds) {
    for (long round = 0, value = 1; round < rounds; round++) {
        value = (unsigned long)value * value;
        __asm__ volatile("" : "+r"(value));
    }
}

FRAME static void meet_fate(const char *fate) {
    void *block;
    if (strstr(fate, "run-out"))
        EXPECT(cudaErrorMemoryAllocation, cudaMalloc(&block, 4096 * GIB));
    if (strstr(fate, "block"))
        CHECK(cudaDeviceSynchronize());
    if (strstr(fate, "die"))
        raise(SIGKILL);
    if (strstr(fate, "stop"))
        raise(SIGTERM);
    KEEP_FRAME();
}

static void *wait_for_gpu(void *unused) {
    CHECK(cudaDeviceSynchronize());
    return unused;
}

int main(int argc, char **argv) {
    long length_ns = number_option(argc, argv, "--ms", 1000) * 1000000, pause_us = number_option(argc, argv, "--pause-us", 0);
    long fills = 0, steps = 0, pace = 0;
    static char sent[64];
    void *device;
    srandom(number_option(argc, argv, "--seed", 1));
    CHECK(cudaMalloc(&device, sizeof sent));
    workload_ready();
    if (has_flag(argc, argv, "--waiter"))
        CHECK(pthread_create(&(pthread_t){0}, NULL, wait_for_gpu, NULL));
    for (int64_t start = clock_ns(CLOCK_MONOTONIC); clock_ns(CLOCK_MONOTONIC) - start < length_ns; steps++) {
        if (steps % STEPS_PER_PHASE == 0)
            pace = 100000 + random() % 100000;
        if (steps % STEPS_PER_BLOCK == 0)
            keep_block();
        compute(random() % pace);
        for (long left = 1 + random() % 3; left > 0; left--, fills++)
            CHECK(cudaMemsetAsync(device, 0, 1, NULL));
        CHECK(cudaMemcpyAsync(device, sent, sizeof sent, cudaMemcpyHostToDevice, NULL));
        sleep_us(pause_us);
    }
    meet_fate(text_option(argc, argv, "--then", ""));
    printf("{\"fills\":%ld,\"copies\":%ld,\"blocks\":%ld}\n", fills, steps, (steps + STEPS_PER_BLOCK - 1) / STEPS_PER_BLOCK);
    workload_done();
}
