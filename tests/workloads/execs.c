/* execs
 *
 * Leaks a block in before_exec, executes itself, and leaks one in after_exec. Prints {before_bytes, after_bytes}. */
#include <cuda_runtime_api.h>
#include <unistd.h>

#include "workload.h"

#define BEFORE_BYTES ((size_t)30000)
#define AFTER_BYTES ((size_t)50000)

FRAME void before_exec(void) { CHECK(cudaMalloc(&(void *){NULL}, BEFORE_BYTES)); }
FRAME void after_exec(void) { CHECK(cudaMalloc(&(void *){NULL}, AFTER_BYTES)); }

int main(int argc, char **argv) {
    CHECK(cudaSetDevice(0));
    if (!has_flag(argc, argv, "--again")) {
        workload_ready();
        before_exec();
        CHECK(execl(argv[0], argv[0], "--again", NULL));
    }
    after_exec();
    printf("{\"before_bytes\":%zu,\"after_bytes\":%zu}\n", BEFORE_BYTES, AFTER_BYTES);
    workload_done();
}
