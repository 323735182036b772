/* steps [--ranges]
 *
 * Makes 41 steps, so that 40 end at the start of another. Each queues three fills, copies, waits for the GPU, and rests.
 * The 20th rests far longer. With --ranges, each is in an NVTX range with its number.
 * Prints {steps, total_ns, copies_ns, waiting_ns, gaps_ns, slowest_ns} of the 40, by its own clock. */
#include <cuda_runtime_api.h>
#include <nvtx3/nvToolsExt.h>

#include "workload.h"

enum { STEPS = 40, SLOW_STEP = 20 };

static void *device, *pinned;
static struct { int64_t copies, waiting, gaps; } spent;

#define TIMED(part, work)                                                                                              \
    do {                                                                                                               \
        spent.part -= clock_ns(CLOCK_MONOTONIC);                                                                       \
        work;                                                                                                          \
        spent.part += clock_ns(CLOCK_MONOTONIC);                                                                       \
    } while (0)

FRAME static void rest(int step) {
    sleep_us(step == SLOW_STEP ? 400000 : 10000);
    KEEP_FRAME();
}

FRAME void train_step(int step) {
    for (int i = 0; i < 3; i++)
        CHECK(cudaMemsetAsync(device, 0, 1, NULL));
    TIMED(copies, CHECK(cudaMemcpy(device, pinned, 8 * MIB, cudaMemcpyHostToDevice)));
    TIMED(waiting, CHECK(cudaDeviceSynchronize()));
    TIMED(gaps, rest(step));
}

int main(int argc, char **argv) {
    bool has_ranges = has_flag(argc, argv, "--ranges");
    CHECK(cudaMalloc(&device, 8 * MIB));
    CHECK(cudaMallocHost(&pinned, 8 * MIB));
    CHECK(cudaMemcpy(device, pinned, 8 * MIB, cudaMemcpyHostToDevice));
    workload_ready();
    int64_t start = clock_ns(CLOCK_MONOTONIC), slowest = 0;
    for (int step = 0; step <= STEPS; step++) {
        int64_t before = clock_ns(CLOCK_MONOTONIC);
        char name[32];
        snprintf(name, sizeof name, "step %d", step);
        if (step == STEPS)
            printf("{\"steps\":%d,\"total_ns\":%ld,\"copies_ns\":%ld,\"waiting_ns\":%ld,\"gaps_ns\":%ld,"
                   "\"slowest_ns\":%ld}\n",
                   STEPS, before - start, spent.copies, spent.waiting, spent.gaps, slowest);
        if (has_ranges)
            nvtxRangePushA(name);
        train_step(step);
        if (has_ranges)
            nvtxRangePop();
        if (step == SLOW_STEP)
            slowest = clock_ns(CLOCK_MONOTONIC) - before;
    }
    workload_done();
}
