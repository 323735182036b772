/* awkward_sites
 *
 * Calls each function of parts/awkward-*.s. Prints {documented name: {count, bytes}}; calls by either name of
 * cudaDeviceSynchronize are under that one. */
#include <cuda_runtime_api.h>

#include "workload.h"

#define ROUNDS 7

cudaError_t cudaThreadSynchronize(void);
cudaError_t not_a_copy(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind);

static void print_row(const char *before, const char *name, int count, int bytes) {
    printf("%s\"%s\":{\"count\":%d,\"bytes\":%d}", before, name, count * ROUNDS, bytes * ROUNDS);
}

int main(void) {
    workload_ready();
    for (int i = 0; i < ROUNDS; i++) {
        CHECK(cudaDeviceSynchronize());
        CHECK(cudaThreadSynchronize());
        CHECK(cudaFree(NULL));
        CHECK(cudaSetDevice(0));
        CHECK(cudaEventSynchronize((cudaEvent_t)5));
        CHECK(cudaMemset(NULL, 0, 1000));
        CHECK(cudaMemcpy2D(NULL, 64, NULL, 64, 30, 9, cudaMemcpyDeviceToHost));
        CHECK(cudaMemcpy(NULL, NULL, 2000, cudaMemcpyHostToDevice));
        CHECK(not_a_copy(NULL, NULL, 4000, cudaMemcpyHostToDevice));
    }
    print_row("{", "cudaDeviceSynchronize", 2, 0);
    print_row(",", "cudaFree", 1, 0);
    print_row(",", "cudaSetDevice", 1, 0);
    print_row(",", "cudaEventSynchronize", 1, 0);
    print_row(",", "cudaMemset", 1, 1000);
    print_row(",", "cudaMemcpy2D", 1, 30 * 9);
    print_row(",", "cudaMemcpy", 1, 2000);
    puts("}");
    workload_done();
}
