/* own_wait
 *
 * Sleeps 5 times for 50 ms in a cudaDeviceSynchronize of its own, so that tracing it takes few perf links. Prints
 * {count, asleep_ns}. */
#include <cuda_runtime_api.h>

#include "workload.h"

enum { WAITS = 5, WAIT_US = 50000 };

FRAME cudaError_t cudaDeviceSynchronize(void) {
    sleep_us(WAIT_US);
    return cudaSuccess;
}

int main(void) {
    workload_ready();
    for (int i = 0; i < WAITS; i++)
        CHECK(cudaDeviceSynchronize());
    printf("{\"count\":%d,\"asleep_ns\":%d}\n", WAITS, WAITS * WAIT_US * 1000);
    workload_done();
}
