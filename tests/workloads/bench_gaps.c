/* bench_gaps GAPS
 *
 * Has 100 threads each queue a fill and sleep for 3 ms, until they have made that many gaps in all. Prints {calls}. */
#include <cuda_runtime_api.h>
#include <pthread.h>

#include "workload.h"

enum { THREADS = 100 };

static void *device;
static long each;

static void *pause_often(void *unused) {
    for (long gap = 0; gap <= each; gap++) {
        CHECK(cudaMemsetAsync(device, 0, 1, NULL));
        sleep_us(3000);
    }
    return unused;
}

int main(int argc, char **argv) {
    REQUIRE(argc == 2);
    each = atol(argv[1]) / THREADS;
    CHECK(cudaMalloc(&device, 1));
    workload_ready();
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        CHECK(pthread_create(&threads[i], NULL, pause_often, NULL));
    for (int i = 0; i < THREADS; i++)
        CHECK(pthread_join(threads[i], NULL));
    printf("{\"calls\":%ld}\n", (each + 1) * THREADS);
    workload_done();
}
