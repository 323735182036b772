/* statuses CASE
 *
 * Makes calls that return a status other than 0. The cases:
 *
 *   register  pins two buffers 15 times each, so that 28 of 30 calls fail. Prints {calls, failed}
 *   poll      launches a kernel and polls until it has finished, with each of the four functions. Run it with
 *             STANDIN_BLOCK_NS. Prints {function: {calls, not_ready, ns}}
 *   exit      launches a kernel, and leaves a module and a stream to a destructor that runs after the driver has shut
 *             down. Prints {}
 *
 * Built with -DDRIVER it has no runtime, and the case `exit` alone. */
#include "../standins/cuda_symbols.h"
#include "workload.h"

static const char image[64] = "image";
static CUstream kept_stream;
static CUmodule kept_module;

__attribute__((destructor)) static void too_late(void) {
    if (kept_stream) {
        EXPECT(CUDA_ERROR_DEINITIALIZED, cuStreamDestroy_v2(kept_stream));
        EXPECT(CUDA_ERROR_DEINITIALIZED, cuModuleUnload(kept_module));
    }
}

static void keep_until_exit(void) {
    CHECK(cuStreamCreate(&kept_stream, 0));
    CHECK(cuModuleLoadData(&kept_module, image));
    puts("{}");
}

#ifdef DRIVER
int main(void) {
    CHECK(cuInit(0));
    CHECK(cuCtxCreate_v2(&(CUcontext){0}, 0, 0));
    keep_until_exit();
}
#else
FRAME void kernel(void) { KEEP_FRAME(); }

static void launch(void) { CHECK(cudaLaunchKernel(kernel, (dim3){1, 1, 1}, (dim3){1, 1, 1}, NULL, 0, NULL)); }

FRAME static void pin_again(void) {
    static char buffers[2][8192];
    int calls = 0, failed = 0;
    for (; calls < 30; calls++)
        failed += cudaHostRegister(buffers[calls % 2], sizeof *buffers, 0) == cudaErrorHostMemoryAlreadyRegistered;
    printf("{\"calls\":%d,\"failed\":%d}\n", calls, failed);
}

/* A thread that is kept from its CPU may find the work finished at once, and then tries again. */
#define POLL(lead, function, argument)                                                                                 \
    do {                                                                                                               \
        long calls = 0, not_ready = 0;                                                                                 \
        int64_t start = clock_ns(CLOCK_MONOTONIC);                                                                     \
        for (int status; not_ready < 100;) {                                                                           \
            launch();                                                                                                  \
            for (; calls++, (status = function(argument)) == cudaErrorNotReady; not_ready++) {                         \
            }                                                                                                          \
            CHECK(status);                                                                                             \
        }                                                                                                              \
        printf(lead "\"" #function "\":{\"calls\":%ld,\"not_ready\":%ld,\"ns\":%ld}", calls, not_ready,                \
               clock_ns(CLOCK_MONOTONIC) - start);                                                                     \
    } while (0)

static void poll_each_way(void) {
    cudaEvent_t event;
    CHECK(cudaEventCreate(&event));
    POLL("{", cudaEventQuery, event);
    POLL(",", cudaStreamQuery, NULL);
    POLL(",", cuEventQuery, event);
    POLL(",", cuStreamQuery, NULL);
    puts("}");
    CHECK(cudaEventDestroy(event));
}

int main(int argc, char **argv) {
    REQUIRE(argc == 2);
    void **binary = __cudaRegisterFatBinary((void *)image);
    __cudaRegisterFunction(binary, (const char *)kernel, "kernel", "kernel", -1, NULL, NULL, NULL, NULL, NULL);
    workload_ready();
    launch();
    if (!strcmp(argv[1], "register"))
        pin_again();
    else if (!strcmp(argv[1], "poll"))
        poll_each_way();
    else
        keep_until_exit();
    workload_done();
}
#endif
