/* Launches. */
#include "runtime.h"

#define LAUNCH_PARAMETERS                                                                                              \
    const void *function, dim3 grid, dim3 block, void **args, size_t shared_bytes, cudaStream_t stream
#define DRIVER_ARGUMENTS                                                                                               \
    (CUfunction) kernel, grid.x, grid.y, grid.z, block.x, block.y, block.z, shared_bytes, stream, args

RUNTIME_PTSZ(cudaLaunchKernel, (LAUNCH_PARAMETERS)) {
    CUkernel kernel;
    TRY(kernel_for(function, &kernel));
    return IN_CONTEXT(cuLaunchKernel, DRIVER_ARGUMENTS, NULL);
}

/* As in the real runtime, a jump. */
ASM_FUNCTION(__cudaLaunchKernel, JUMP_TO(cudaLaunchKernel))
ASM_FUNCTION(__cudaLaunchKernel_ptsz, JUMP_TO(cudaLaunchKernel_ptsz))

RUNTIME_PTSZ(cudaLaunchCooperativeKernel, (LAUNCH_PARAMETERS)) {
    CUkernel kernel;
    TRY(kernel_for(function, &kernel));
    return IN_CONTEXT(cuLaunchCooperativeKernel, DRIVER_ARGUMENTS);
}

RUNTIME_PTSZ(cudaLaunchKernelExC, (const cudaLaunchConfig_t *c, const void *function, void **args)) {
    CUkernel kernel;
    TRY(kernel_for(function, &kernel));
    CUlaunchConfig config = {c->gridDim.x,        c->gridDim.y,  c->gridDim.z,
                             c->blockDim.x,       c->blockDim.y, c->blockDim.z,
                             c->dynamicSmemBytes, c->stream,     (CUlaunchAttribute *)c->attrs,
                             c->numAttrs};
    return IN_CONTEXT(cuLaunchKernelEx, &config, (CUfunction)kernel, args, NULL);
}

/* What <<<...>>> passes to a kernel's stub. It nests when an argument of the kernel launches another. */
#define MAX_PENDING 8
static __thread cudaLaunchConfig_t pending[MAX_PENDING];
static __thread int pending_count;

RETURNING(unsigned, __cudaPushCallConfiguration, (dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream)) {
    if (pending_count == MAX_PENDING)
        return remember(cudaErrorMemoryAllocation);
    pending[pending_count++] = (cudaLaunchConfig_t){grid, block, shared_bytes, stream, NULL, 0};
    return cudaSuccess;
}

RUNTIME(__cudaPopCallConfiguration, (dim3 *grid, dim3 *block, size_t *shared_bytes, void *stream)) {
    if (!pending_count)
        return remember(cudaErrorMissingConfiguration);
    const cudaLaunchConfig_t *config = &pending[--pending_count];
    *grid = config->gridDim;
    *block = config->blockDim;
    *shared_bytes = config->dynamicSmemBytes;
    *(cudaStream_t *)stream = config->stream;
    return cudaSuccess;
}
