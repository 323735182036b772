/* Launches. No kernel runs: a launch is checked, and adds time to the queue. */
#include "driver.h"

#define MAX_THREADS_PER_BLOCK 1024

#define LAUNCH_PARAMETERS                                                                                              \
    CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y,        \
        unsigned block_z, unsigned shared_bytes, CUstream stream, void **args

CUresult check_function(CUfunction function) {
    return object_of(function, KERNEL) ? CUDA_SUCCESS : handle_check(function, FUNCTION);
}

static CUresult launch(CUfunction function, uint64_t blocks, uint64_t threads, CUstream stream) {
    TRY(check_stream(stream));
    TRY(check_function(function));
    if (!blocks || !threads || threads > MAX_THREADS_PER_BLOCK)
        return CUDA_ERROR_INVALID_VALUE;
    struct object *graph = capturing_graph(stream);
    if (graph)
        graph->kernels++;
    queue_work(blocks * settings.block_ns);
    return CUDA_SUCCESS;
}

static uint64_t volume(uint64_t x, uint64_t y, uint64_t z) { return x * y * z; }

DRIVER_PTSZ(cuLaunchKernel, (LAUNCH_PARAMETERS, void **extra)) {
    TRY(launch(function, volume(grid_x, grid_y, grid_z), volume(block_x, block_y, block_z), stream));
    report_kernel(function, (unsigned[]){grid_x, grid_y, grid_z}, (unsigned[]){block_x, block_y, block_z}, shared_bytes,
                  stream);
    return CUDA_SUCCESS;
}

DRIVER_PTSZ(cuLaunchCooperativeKernel, (LAUNCH_PARAMETERS)) {
    return launch(function, volume(grid_x, grid_y, grid_z), volume(block_x, block_y, block_z), stream);
}

DRIVER_PTSZ(cuLaunchKernelEx, (const CUlaunchConfig *c, CUfunction function, void **args, void **extra)) {
    return launch(function, volume(c->gridDimX, c->gridDimY, c->gridDimZ),
                  volume(c->blockDimX, c->blockDimY, c->blockDimZ), c->hStream);
}
