// aliased_launches [--launches N]
//
// Launches one kernel N times (1000) as NCCL does: it asks the runtime for the kernel's function handle before every
// launch, and launches through the driver. The kernel has run once before `ready`. Prints {launches}.
#include <cuda.h>

#include "workload.h"

extern "C" __global__ void all_reduce() {}

static decltype(&cuLaunchKernelEx) launch_kernel;

FRAME static void collective() {
    cudaFunction_t function;
    CHECK(cudaGetFuncBySymbol(&function, (const void *)all_reduce));
    CUlaunchConfig config = {};
    config.gridDimX = 2, config.blockDimX = 64;
    config.gridDimY = config.gridDimZ = config.blockDimY = config.blockDimZ = 1;
    CHECK(launch_kernel(&config, function, nullptr, nullptr));
}

int main(int argc, char **argv) {
    long launches = number_option(argc, argv, "--launches", 1000);
    CHECK(cudaGetDriverEntryPointByVersion("cuLaunchKernelEx", (void **)&launch_kernel, 12000, cudaEnableDefault));
    collective();
    workload_ready();
    for (long i = 0; i < launches; i++)
        collective();
    CHECK(cudaDeviceSynchronize());
    printf("{\"launches\":%ld}\n", launches);
    workload_done();
}
